"""The warnings that go with a comparison. Pure."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from servefit.report.cost import price_basis
from servefit.report.differences import differing_keys, request_shape
from servefit.report.loaded import LoadedResult
from servefit.report.predicted import slowness_note
from servefit.report.ranking import ComparedRun, Comparison
from servefit.report.text import plain
from servefit.report.verdict import is_priced_at_most, limit_not_reached

PRICE_HINT = "Give one with `servefit compare --usd-hour RUN=USD`."
LONGEST_NAMES = 40  # in characters; beyond this, runs are named by their numbers in the ranking


def warnings_of(ranking: Comparison) -> list[str]:
    lines = [
        *unlike_tests(ranking),
        *_price_warnings(ranking),
        *_run_warnings(ranking),
        *_sizing_warnings(ranking),
    ]
    return list(map(plain, lines))


def unlike_tests(ranking: Comparison) -> Iterator[str]:
    """The differences that make the runs' figures hard to set against each other."""
    shapes = [(entry, request_shape(entry.loaded)) for entry in ranking.entries if entry.loaded.result.stages]
    for key in differing_keys([shape for _, shape in shapes]):
        found = _who_has_what(ranking, ((entry, shape.get(key)) for entry, shape in shapes))
        yield f"The workloads differ in {key}: {found}."
    if found := _who_has_what(ranking, ((entry, entry.loaded.targets_text) for entry in ranking.entries)):
        yield f"The targets differ: {found}."


def names_of(ranking: Comparison, entries: Sequence[ComparedRun]) -> str:
    if len(entries) == len(ranking.entries) > 1:
        return "both runs" if len(entries) == 2 else "all runs"
    if len(labels := ", ".join(entry.label for entry in entries)) <= LONGEST_NAMES:
        return labels
    chosen = set(map(id, entries))
    numbers = [str(number) for number, entry in enumerate(ranking.entries, 1) if id(entry) in chosen]
    return f"{'runs' if numbers[1:] else 'run'} {', '.join(numbers)}"


def _grouped(values: Iterable[tuple[ComparedRun, str | None]]) -> dict[str, list[ComparedRun]]:
    groups: dict[str, list[ComparedRun]] = {}
    for entry, value in values:
        groups.setdefault("unset" if value is None else value, []).append(entry)
    return groups


def _who_has_what(ranking: Comparison, values: Iterable[tuple[ComparedRun, str | None]]) -> str | None:
    """None if all have the same."""
    if len(groups := _grouped(values)) < 2:
        return None
    return "; ".join(f"{text} ({names_of(ranking, group)})" for text, group in groups.items())


def _those(ranking: Comparison, test: Callable[[LoadedResult], object]) -> str:
    return names_of(ranking, [entry for entry in ranking.entries if test(entry.loaded)])


def _price_warnings(ranking: Comparison) -> Iterator[str]:
    if found := _who_has_what(ranking, ((entry, entry.loaded.model) for entry in ranking.entries)):
        yield f"The models differ, and so may their tokens: {found}."
    priced = [(entry, price_basis(price)) for entry in ranking.entries if (price := entry.loaded.price)]
    if found := _who_has_what(ranking, priced):
        yield f"The prices have different bases: {found}."
    if unpriced := _those(ranking, lambda loaded: not loaded.price and loaded.result.best):
        ranked = "ranked last" if priced else "ranked by throughput"
        yield f"Without a price, and so {ranked}: {unpriced}. {PRICE_HINT}"


def _run_warnings(ranking: Comparison) -> Iterator[str]:
    """Each is said once, for all the runs that share it."""
    said = (
        (entry, warning)
        for entry in ranking.entries
        for warning in dict.fromkeys(_warnings_of_run(entry.loaded))
    )
    for warning, entries in _grouped(said).items():
        yield f"For {names_of(ranking, entries)}: {warning}"


def _warnings_of_run(loaded: LoadedResult) -> Iterator[str]:
    result, reasons = loaded.result, loaded.result.verdict.reasons
    if loaded.outdated:
        yield f"The result is out of date. {loaded.outdated}"
    yield from (f"Not to be trusted: {reason}." for reason in reasons)
    if result.run.failure:
        yield f"The run failed: {result.run.failure}"
    for stage in result.stages:
        warnings = [mark.message for mark in stage.marks]
        if stage is result.best:
            warnings += [f"{each.count:,} failed, {each.cause}" for each in stage.failures]
        lines = (f"stage {stage.index + 1}: {warning}" for warning in warnings)
        yield from (f"In {line}." for line in lines if line not in reasons)
    yield from filter(None, (*result.verdict.notes, slowness_note(result), *loaded.remarks))


def _sizing_warnings(ranking: Comparison) -> Iterator[str]:
    if unpressed := _those(ranking, lambda loaded: limit_not_reached(loaded.result)):
        yield f"Best at the highest load tried, and so perhaps cheaper than shown: {unpressed}."
    if scaling := _those(ranking, lambda loaded: is_priced_at_most(loaded.result)):
        yield f"These autoscale and are priced at their maximum size, so they may cost less: {scaling}."
    closed = _those(ranking, lambda loaded: (quote := loaded.quote(ranking.demand)) and quote.is_lower_bound)
    if closed:
        yield f"Tested only with users, so the fleet is a lower bound: {closed}."
    longest = max((loaded.reply_tokens for loaded in ranking.results if loaded.passed), default=0)
    for entry in ranking.entries:
        if entry.did_less:
            yield (
                f"{entry.label} is ranked after the others, as its replies ended early: they had "
                f"{entry.loaded.reply_tokens:,.0f} tokens on average, against {longest:,.0f}."
            )
