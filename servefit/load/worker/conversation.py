"""Who says what next: the conversations of one worker in one stage. Pure."""

import itertools
from collections import deque

from ..protocols.call import Call
from ..traffic.maker import Prompt, PromptMaker


class OpenConversation:
    """Holds one conversation after another. A prompt that stands alone is a conversation of one turn."""

    def __init__(self, prompts: PromptMaker, head_start: int = 0, opening: Prompt | None = None) -> None:
        """`head_start` cuts the first conversation short by that many turns, or by the remainder of them."""
        self._prompts, self._head_start, self._next = prompts, head_start, opening

    @property
    def has_more(self) -> bool:
        """Whether a conversation is under way."""
        return self._next is not None

    def say(self) -> Prompt:
        prompt, self._next = self._next or self._prompts.make(), None
        return prompt

    def hear(self, call: Call | None) -> None:
        """Takes the call that succeeded. A failure ends the conversation, since its history has a hole."""
        if call and (left := len(call.prompt.later)) > self._head_start % (call.prompt.turn + left):
            # Half a character cannot be sent again as JSON.
            answer = call.answer().encode(errors="replace").decode()
            self._next = self._prompts.follow(call.prompt, answer, call.answer_tokens())
        else:
            self._head_start = 0


class Conversations:
    """Conversations that begin together would all be at the same turn, so a warm-up spreads them out."""

    def __init__(self, prompts: PromptMaker, think_s: float, worker: int, workers: int) -> None:
        self._prompts, self._think_s = prompts, think_s
        self._head_starts = itertools.count(worker, workers)
        self._resting: deque[tuple[float, OpenConversation]] = deque()

    def new(self, warmup: bool) -> OpenConversation:
        return OpenConversation(self._prompts, next(self._head_starts) if warmup else 0)

    def take(self, now: float, warmup: bool) -> OpenConversation:
        """Returns, for an arrival at a rate, the one that has waited longest if its think time is over."""
        ready = self._resting and self._resting[0][0] <= now
        return self._resting.popleft()[1] if ready else self.new(warmup)

    def rest(self, conversation: OpenConversation, now: float) -> None:
        self._resting.append((now + self._think_s, conversation))
