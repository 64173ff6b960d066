"""The APIs that servers have of their own, apart from OpenAI's."""

from typing import Any
from urllib.parse import quote

from .call import Call
from .framing import JsonSequence

JSON_BYTES_PER_LETTER = 12  # a pair of \uXXXX
JSON_BYTES_PER_TOKEN = 32


class Tgi(Call):
    """Text Generation Inference's own API."""

    end_marker = "its closing details"

    def path(self) -> str:
        return "/generate_stream" if self.options.stream else "/generate"

    def body(self) -> dict[str, Any]:
        parameters = {"max_new_tokens": self.prompt.output_tokens, "do_sample": True, "details": True}
        if self.options.best_of > 1:
            parameters["best_of"] = self.options.best_of
        return {"inputs": self.prompt.text, "parameters": parameters}

    def read(self, event: Any, now: float) -> None:
        if not self.options.stream:
            self.add_output(event["generated_text"], now)
        elif token := event.get("token"):  # each event is a token, even one with no text
            self.add_output("" if token.get("special") else token["text"], now)
        self.saw_end |= event.get("generated_text") is not None
        if details := event.get("details"):
            self.output_tokens = details.get("generated_tokens")
            self.prompt_tokens = details.get("input_length")


class TritonGenerate(Call):
    """Triton's generate extension, with the inputs of its TensorRT-LLM ensemble and its vLLM backend."""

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


class JetStream(Call):
    """JetStream's Decode call. Over HTTP, its messages are JSON objects with nothing between them."""

    stream_framing = JsonSequence
    always_streams = True

    def path(self) -> str:
        return "/v1/generate"

    def body(self) -> dict[str, Any]:
        return {"max_tokens": self.prompt.output_tokens, "text_content": {"text": self.prompt.text}}

    def read(self, event: Any, now: float) -> None:
        for sample in event.get("streamContent", {}).get("samples", [])[:1]:
            text, ids = sample.get("text", ""), sample.get("tokenIds", [])
            if text or ids:
                self.add_output(text, now)
            if ids:
                self.output_tokens = (self.output_tokens or 0) + len(ids)


class Sax(Call):
    """An HTTP proxy in front of SAX. It returns SAX's own list of [text, score], bare or as `response`."""

    def path(self) -> str:
        return "/generate"

    def body(self) -> dict[str, Any]:
        return {
            "model": self.options.model,
            "prompt": self.prompt.text,
            "n": 1,
            "best_of": self.options.best_of,
            "use_beam_search": self.options.beam_search,
            "temperature": 0.0 if self.options.beam_search else 1.0,
            "top_p": 1.0,
            "top_k": 50,
            "max_tokens": self.prompt.output_tokens,
            "stream": False,
        }

    def read(self, event: Any, now: float) -> None:
        best = event["response"] if isinstance(event, dict) else event
        while isinstance(best, list):
            best = best[0]
        self.add_output(best.removeprefix(self.prompt.text), now)


class VllmGenerate(Call):
    """vLLM's old /generate. Each event repeats the prompt and all the output so far."""

    stream_framing = JsonSequence
    _output = ""

    def path(self) -> str:
        return "/generate"

    def body(self) -> dict[str, Any]:
        options = self.options
        body = {"prompt": self.prompt.text, "max_tokens": self.prompt.output_tokens}
        extras: dict[str, Any] = {"stream": options.stream, "ignore_eos": options.ignore_eos}
        if options.best_of > 1:  # later versions refuse these two, so they are sent only if asked for
            extras["best_of"] = options.best_of
        if options.beam_search:
            extras |= {"use_beam_search": True, "temperature": 0}
        return body | extras

    def byte_limit(self) -> int:
        tokens = self.prompt.output_tokens
        event = JSON_BYTES_PER_LETTER * len(self.prompt.text) + JSON_BYTES_PER_TOKEN * tokens
        return super().byte_limit() + tokens * event

    def read(self, event: Any, now: float) -> None:
        texts = event["text"]
        # Ray Serve's version of this server streams only what is new, and not in a list.
        output = (texts[0] if isinstance(texts, list) else self._output + texts).removeprefix(
            self.prompt.text
        )
        if output != self._output:
            self._output = output
            self.stamps.append(now)

    def text(self) -> str:
        return self._output
