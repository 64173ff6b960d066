"""Turns the conversations of logs and datasets into OpenAI's chat messages. Pure."""

import base64
from typing import Any

from .values import Fault, plain, shown, to_text, unpacked

Json = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")
ANSWERERS = ("gpt", "assistant", "chatgpt", "bing", "bard", "model", "bot", "ai", "functioncall")
MESSAGE_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id", "function_call")
IMAGE_TYPES = {b"\x89PNG": "png", b"GIF8": "gif", b"RIFF": "webp", b"\xff\xd8": "jpeg"}


def is_turn(value: Any) -> bool:
    return isinstance(value, dict) and not {"role", "from"}.isdisjoint(map(plain, value))


def to_message(turn: Any) -> Json:
    """A message in OpenAI's own form stays as it is."""
    fields = {plain(key): value for key, value in turn.items()} if isinstance(turn, dict) else {}
    if not (speaker := fields.get("from") or fields.get("role")):
        raise Fault("each turn needs `from` and `value`, or `role` and `content`")
    if turn.get("role") in ("user", "assistant", "tool", "function", *SYSTEM_ROLES) and (
        "content" in turn or not {"value", "text"} & fields.keys()
    ):
        message: Json = turn
    else:
        speaker = plain(str(speaker))
        role = "assistant" if speaker in ANSWERERS else "system" if speaker == "system" else "user"
        message = {
            "role": role,
            "content": fields.get("value") or fields.get("content") or fields.get("text"),
        }
    content = message.get("content")
    if isinstance(content, list):
        return message | {"content": [_part(part) for part in content]}
    if not isinstance(content, str | None):
        raise Fault(f"a message must be text or a list of parts, not {shown(content)}")
    return message if content is not None or message is turn else message | {"content": ""}


def _part(part: Any) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not (isinstance(part, dict) and isinstance(part.get("type"), str)):
        raise Fault(f"a part of a message needs a `type`, which {shown(part)} lacks")
    if part["type"] in ("text", "input_text", "output_text"):  # the last two are the Responses API's
        return part | {"type": "text", "text": to_text(part.get("text"))}
    return (part["type"] == "input_image" and image_part(part.get("image_url"))) or part


def image_part(image: Any) -> Json | None:
    """From a URL, or the bytes that a Hugging Face dataset holds. None for anything else, such as a path."""
    if isinstance(image, dict):
        image = image.get("bytes") or image.get("url")
    if isinstance(image, bytes):
        kind = next((kind for start, kind in IMAGE_TYPES.items() if image.startswith(start)), None)
        image = kind and f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
    if isinstance(image, str) and image.startswith(("data:", "http://", "https://")):
        return {"type": "image_url", "image_url": {"url": image}}
    return None


def to_tools(tools: Any) -> Any:
    """Datasets list bare functions, and often as JSON text."""
    tools = unpacked(tools)
    if not isinstance(tools, list):
        raise Fault(f"tools must be a list, not {shown(tools)}")
    return [_tool(unpacked(tool)) for tool in tools]


def _tool(tool: Any) -> Any:
    if not isinstance(tool, dict) or "function" in tool or tool.get("type", "function") != "function":
        return tool
    return {"type": "function", "function": {key: value for key, value in tool.items() if key != "type"}}


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")


def last_question(messages: list[Json]) -> str:
    return next((text_of(message) for message in reversed(messages) if message["role"] == "user"), "")


def media_in(messages: list[Json]) -> set[str]:
    """The types of the parts that are not text."""
    contents = (message.get("content") for message in messages)
    return {part["type"] for each in contents if isinstance(each, list) for part in each} - {"text"}


def begin_with(message: Json, start: str) -> None:
    content = message.get("content") or ""
    if isinstance(content, str):
        message["content"] = f"{start} {content}"
    elif content[0]["type"] == "text":
        content[0]["text"] = f"{start} {content[0]['text']}"
    else:  # an image that came first would be found in the prefix cache
        content.insert(0, {"type": "text", "text": start})
