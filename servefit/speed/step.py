"""The time of one step, from the tokens in it and the cache that it reads."""

import math
from dataclasses import dataclass, field

from servefit.speed.constants import MOST_PADDING


@dataclass(frozen=True)
class StepTime:
    """Seconds, through all layers. Reading weights overlaps with multiplying by them, so each pair is a hypotenuse."""

    fixed: float
    per_token: float = 0  # for activations and the traffic between GPUs
    per_sequence: float = 0
    dense_read: float = 0
    dense_multiply: float = 0  # for each token
    experts_read: float = 0  # for all the experts
    experts_multiply: float = 0
    expert_share: float = 0  # that one token uses
    expert_padding: float = 0  # tokens, for each expert that has any
    launching: float = 0  # the CPU's time, where the GPU has to wait for it
    batches: float = 1  # that run at once, on the stages of a pipeline or on data-parallel ranks
    # For each token of context: a decode's reading, and the scores of a prompt's token.
    read: float = 0
    score: float = 0
    window: float = 0
    window_read: float = 0
    window_score: float = 0
    state_read: float = 0
    shared_read: float = 1  # of the usual time, for a prefix that several requests of a batch read
    span: float = math.inf  # the tokens of one input, where a request holds a batch of them
    _weights: dict[float, float] = field(default_factory=dict, init=False, repr=False, compare=False)

    def seconds(self, tokens: float, sequences: float, attention_s: float) -> float:
        """Return the time of a step whose attention takes `attention_s`."""
        attention_s += sequences * self.per_sequence
        if self.batches > 1 and sequences > 1:
            batches = min(self.batches, sequences)
            tokens, attention_s = math.ceil(tokens / batches), attention_s / batches
        if not (weights := self._weights.get(tokens)):
            weights = self._weights[tokens] = self._weights_s(tokens)
        seconds = weights + attention_s
        return seconds if seconds > self.launching else self.launching

    def attention_s(self, position: int, tokens: int) -> float:
        """Return the attention's time for a chunk of a prompt that begins at this position."""
        context = position + tokens / 2
        if context > self.span:
            context, position = self.span / 2, 0
        seconds = tokens * context * self.score + position * self.read
        return seconds + tokens * min(context, self.window) * self.window_score if self.window else seconds

    def decoding_s(self, tokens: int, added: int, shared: int) -> tuple[float, float]:
        """Return the time to read one request's cache, and how much that grows with `added` more tokens."""
        read = (tokens - shared * (1 - self.shared_read)) * self.read + self.state_read
        growth = added * self.read
        if self.window:
            in_window = min(tokens, self.window)
            read += in_window * self.window_read
            growth += (min(tokens + added, self.window) - in_window) * self.window_read
        return read, growth

    def _weights_s(self, tokens: float) -> float:
        # Routers have favourites, so the experts' popularity is taken as exponential.
        touched = tokens * self.expert_share / (1 + (tokens - 1) * self.expert_share)
        padding = min(touched * self.expert_padding / (self.expert_share or 1), MOST_PADDING * tokens)
        return (
            self.fixed
            + tokens * self.per_token
            + math.hypot(self.dense_read, tokens * self.dense_multiply)
            + math.hypot(touched * self.experts_read, (tokens + padding) * self.experts_multiply)
        )
