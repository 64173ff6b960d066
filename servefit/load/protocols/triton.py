"""Triton's generate extension, with the inputs of its TensorRT-LLM ensemble and its vLLM backend."""

from typing import Any
from urllib.parse import quote

from .call import Call


class TritonGenerate(Call):
    def path(self) -> str:
        action = "generate_stream" if self.options.stream else "generate"
        return f"/v2/models/{quote(self.prompt.model or self.options.model or '')}/{action}"

    def body(self) -> dict[str, Any]:
        tokens = self.prompt.output_tokens
        parameters = {"max_tokens": tokens, "stream": self.options.stream, "exclude_input_in_output": True}
        if self.options.ignore_eos:
            parameters["min_tokens"] = tokens
        if self.options.beam_search:
            parameters["beam_width"] = self.options.best_of
        return {"text_input": self.prompt.text, "parameters": parameters}

    def read(self, event: Any, now: float) -> None:
        output = event["text_output"]
        best = output[0] if isinstance(output, list) else output
        # A model without the exclude_input_in_output input echoes the prompt.
        if text := best if self.stamps else best.removeprefix(self.prompt.text):
            self.add_output(text, now)
