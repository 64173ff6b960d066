"""OpenAI's embeddings. The reply comes whole, and its work is counted in input tokens."""

from typing import Any

from ..config.errors import RequestFailed
from ..traffic.maker import Prompt
from .call import REPLY_BYTES, Call, Options

VECTOR_BYTES = 256 * 1024  # 8,192 numbers as indented JSON


class Embeddings(Call):
    writes = False

    def __init__(self, options: Options, prompt: Prompt, *others: Prompt) -> None:
        batch = (prompt, *others)
        self._inputs = [each.text for each in batch]
        self._vectors = 0
        super().__init__(options, prompt._replace(tokens=sum(each.tokens for each in batch), output_tokens=0))

    def path(self) -> str:
        return "/v1/embeddings"

    def body(self) -> dict[str, Any]:
        return {"model": self.prompt.model or self.options.model, "input": self._inputs} | (
            self.prompt.fields or {}
        )

    def byte_limit(self) -> int:
        return REPLY_BYTES + VECTOR_BYTES * len(self._inputs)

    def read(self, event: Any, now: float) -> None:
        self._vectors = sum(bool(each["embedding"]) for each in event["data"])
        if self._vectors and self._vectors != len(self._inputs):
            raise RequestFailed("malformed", f"{self._vectors} embeddings came for {len(self._inputs)} texts")
        self.prompt_tokens = (event.get("usage") or {}).get("prompt_tokens")

    def is_empty(self) -> bool:
        return not self._vectors
