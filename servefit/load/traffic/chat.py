"""Builds and reads OpenAI's chat messages, the form in which every request is held. Pure."""

import base64
import re
from typing import Any

from .values import Json, RecordError, folded, plain, shown, strings_in, to_json, to_text, unpacked

SYSTEM_ROLES = ("system", "developer")
MESSAGE_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id", "function_call")
IMAGE_TYPES = {b"\x89PNG": "png", b"GIF8": "gif", b"RIFF": "webp", b"\xff\xd8": "jpeg"}
TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def is_turn(value: Any) -> bool:
    return isinstance(value, dict) and not {"role", "from"}.isdisjoint(map(plain, value))


def text_part(text: Any) -> Json:
    return {"type": "text", "text": to_text(text)}


def image_part(image: Any) -> Json | None:
    """Returns the part for a URL, or for the bytes that a Hugging Face dataset holds. A path gives None."""
    if isinstance(image, dict):
        image = image.get("bytes") or image.get("url")
    if isinstance(image, bytes):
        kind = next((kind for start, kind in IMAGE_TYPES.items() if image.startswith(start)), None)
        image = kind and f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
    if isinstance(image, str) and image.startswith(("data:", "http://", "https://")):
        return {"type": "image_url", "image_url": {"url": image}}
    return None


def media_part(media_type: Any, data: Any = None, url: Any = None) -> Json:
    """Returns the part for an image that is given in base64 or by its address."""
    if data:  # Google's SDK writes the alphabet for URLs
        kind = media_type if "/" in str(media_type) else "image/png"
        url = f"data:{kind};base64," + str(data).replace("-", "+").replace("_", "/")
    if not (str(media_type or "image").startswith("image") and (part := image_part(url))):
        raise RecordError(f"it holds a file ({media_type or 'an image'}) that a chat request cannot carry")
    return part


def is_placeholder(value: str) -> bool:
    """Says whether a log put this in the place of a file's bytes, as Langfuse and LiteLLM do."""
    is_garbled = re.match(r"data:[^,]*;base64,[\w+/=\s]{0,64}+[^\w+/=\s]", value)
    return bool(is_garbled) or value.startswith("@@@langfuseMedia") or " (litellm" in value


def tool_call(call_id: Any, name: Any, arguments: Any) -> Json:
    function = {"name": str(name), "arguments": as_text(arguments or {})}
    return {"id": str(call_id or f"call_{name}"), "type": "function", "function": function}


def tool_result(call_id: Any, content: Any) -> Json:
    """`content` is text, or parts in any API's form."""
    return {"role": "tool", "tool_call_id": str(call_id), "content": content}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def to_tools(tools: Any) -> list[Any]:
    """Returns tools in chat's form. Most APIs and datasets list bare functions."""
    if not isinstance(tools := unpacked(tools), list):
        raise RecordError(f"tools must be a list, not {shown(tools)}")
    return [tool if type(tool) is dict and "function" in tool else _tool(unpacked(tool)) for tool in tools]


def _tool(tool: Any) -> Any:
    keys = folded(tool)
    if "function" in keys:
        return {"type": "function", "function": keys["function"]}
    if "name" not in keys or plain(str(keys.get("type", "function"))) not in ("function", "custom"):
        raise RecordError(f"the tool {shown(tool)} is no function, so a chat request cannot carry it")
    function = {key: keys[key] for key in ("name", "description", "parameters", "strict") if key in keys}
    schema = {"parameters": keys["inputschema"]} if "inputschema" in keys else {}
    return {"type": "function", "function": function | schema}


def tool_choice(kind: Any, name: Any = None) -> Any:
    """Returns chat's `tool_choice` for another API's, or None if chat has no such choice."""
    return {"type": "function", "function": {"name": name}} if name else TOOL_CHOICES.get(str(kind).lower())


def json_format(schema: Any, name: Any = None) -> Json:
    """Returns the `response_format` for JSON, of a schema if one is given."""
    if not schema:
        return {"type": "json_object"}
    return {"type": "json_schema", "json_schema": {"name": name or "reply", "schema": schema}}


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")


def written_by(message: Json) -> str:
    """Returns all that the model wrote for a message: its reasoning, its text and its tool calls."""
    calls = [folded(call).get("function") for call in message.get("tool_calls") or ()]
    thought = message.get("reasoning_content") or message.get("reasoning")
    return " ".join(strings_in([thought, text_of(message), calls]))


def last_question(messages: list[Json]) -> str:
    return next((text_of(message) for message in reversed(messages) if message["role"] == "user"), "")


def media_in(messages: list[Json]) -> set[str]:
    """Returns the types of the parts that are not text."""
    kinds: set[str] = set()
    for message in messages:
        if type(content := message.get("content")) is list:
            kinds.update(part["type"] for part in content if part["type"] != "text")
    return kinds


def begin_with(message: Json, start: str) -> None:
    content = message.get("content") or ""
    if isinstance(content, str):
        message["content"] = f"{start} {content}"
    elif content[0]["type"] == "text":
        content[0]["text"] = f"{start} {content[0]['text']}"
    else:  # an image that came first would be found in the prefix cache
        content.insert(0, {"type": "text", "text": start})
