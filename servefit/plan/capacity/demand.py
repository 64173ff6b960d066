"""A load test as the speed prediction sees it: mean lengths, targets and the highest loads."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from servefit.load.config.places import is_bucket
from servefit.load.config.slo import LatencyTarget
from servefit.load.config.workload import LEAST_WINDOW_S, Workload
from servefit.plan.capacity.sample import MOST_ROWS, Sample, sample_file
from servefit.plan.context import Context
from servefit.plan.model.source import Source
from servefit.speed import Lengths
from servefit.speed.capacity import Unit

MOST_SHARED = 0.9  # of a logged or traced prompt, whose start other prompts may have too


class Level(NamedTuple):
    """A load that the test asks for."""

    path: str
    amount: float
    unit: Unit


@dataclass(frozen=True)
class Demand:
    lengths: Lengths  # of one sequence
    longest: int  # of any request, with its output
    repeated: float  # prompt tokens that the server has seen before: a shared prefix, and earlier turns
    maybe_repeated: float  # those of the others that a file's requests may share
    batch: int  # sequences in each request
    think_s: float
    targets: tuple[LatencyTarget, ...]
    peaks: tuple[Level, ...]  # the highest of each unit
    doubts: tuple[str, ...]

    @property
    def units(self) -> list[Unit]:
        """Without a target, any number of users is carried, since the rest only wait."""
        return [peak.unit for peak in self.peaks if self.targets or peak.unit == "rate"] or ["rate"]

    @property
    def bounds(self) -> tuple[Lengths, Lengths, Lengths]:
        """The heaviest, likely and lightest requests.

        A token in the prefix cache is not computed again, but every output token still reads it.
        """
        prompt, output = self.lengths
        new = max(1, prompt - self.repeated)
        lightest = max(1, new - self.maybe_repeated)
        return self.lengths, Lengths(math.sqrt(new * prompt), output), Lengths(lightest, output)


def demand_of(context: Context, source: Source | None) -> Demand | None:
    """A stack without a test gets the default lengths. None where the requests cannot be predicted."""
    test, sample = context.spec.load_test or Workload.model_validate({"autostart": False}), None
    if not (source and source.model) or test.best_of > 1:
        return None
    if source.pooling:
        test = test.model_copy(update={"protocol": "openai-embeddings"})
    if file := test.prompts.file:
        if is_bucket(file) or not (sample := sample_file(test, context.stack.path(file))):
            return None
        _, turns, prompt, output, history, shareable, longest, _ = sample
        longest += test.prompts.shared_prefix_tokens
    else:
        turns, prompt, longest = 1, test.prompt_length.typical, test.longest_request_tokens or 0
        output, history, shareable = 0 if test.embeds else test.output_length.typical, 0, 0
    if turns == 1 and test.turns:  # each later turn is one more prompt of the same kind
        turns, history = test.turns, (prompt + output) * (test.turns - 1) / 2
        prompt += history
    prefix, targets = test.prompts.shared_prefix_tokens, test.slo.targets if test.slo else []
    levels = sorted(_levels(test, sample, turns), key=lambda level: level.amount)
    return Demand(
        lengths=Lengths(prefix + prompt, output),
        longest=longest,
        repeated=prefix + history,
        maybe_repeated=shareable * MOST_SHARED,
        batch=test.batch_size or 1,
        think_s=test.think_time or 0,
        targets=tuple(target for target in targets if target.metric != "first_answer"),
        peaks=tuple({level.unit: level for level in levels}.values()),
        doubts=tuple(_doubts(test, sample, bool(prefix or history or shareable))),
    )


def _levels(test: Workload, sample: Sample | None, turns: float) -> Iterator[Level]:
    for index, stage in enumerate(test.stages if test.autostart else ()):
        path = f"loadTest.stages[{index}]"
        if stage.users:
            yield Level(path, stage.users, "users")
        elif stage.rate:
            yield Level(path, stage.rate, "rate")
        elif stage.replay and sample and not stage.duration:  # a part of a trace may be unlike the whole
            rows = min(sample.rows, test.max_num_prompts or sample.rows)
            yield Level(path, rows * turns / max(sample.span_s / stage.replay, LEAST_WINDOW_S), "rate")
    if test.search and test.autostart:
        yield Level("loadTest.search.min", test.search.min, test.search.by)


def _doubts(test: Workload, sample: Sample | None, shares_prefixes: bool) -> Iterator[str]:
    if sample and sample.rows == MOST_ROWS:
        yield f"The prediction takes its lengths from the first {MOST_ROWS:,} prompts of the file."
    if shares_prefixes:
        yield "Hits in the prefix cache are only estimated, so the range runs from none to all that may occur."
    if test.prompts.ignore_eos is False:
        yield "The prediction takes every reply to be as long as it may be."
    if test.slo and any(target.metric == "first_answer" for target in test.slo.targets):
        yield "The prediction leaves out the targets for the first answer, which depend on the reasoning."
