"""A result, read and checked, with what is known around it."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from servefit.load import store
from servefit.load.config.context import PriceRecord, RunContext
from servefit.load.config.errors import without_url_secrets
from servefit.load.config.slo import LatencyTarget, Slo
from servefit.load.result import RESULT_FILE, SCHEMA_VERSION, Result, StageResult
from servefit.problems import InputError
from servefit.report import cost
from servefit.report.text import counted, plain
from servefit.spec.variables import context_to_show

MAX_FILE_BYTES = 4 * 1024 * 1024
MAX_FIGURE = 1e30  # beyond this, or its inverse, a cost or a chart overflows
WHAT_TO_GIVE = f"Give the {RESULT_FILE} of a stack or of `servefit bench`."


@dataclass(frozen=True)
class LoadedResult:
    name: str
    source: str  # the folder, file or bucket prefix that it was read from
    result: Result
    context: RunContext
    price: PriceRecord | None  # the recorded one, unless the user gave another
    slo: Slo | None
    files: str | None = None  # the folder or prefix of its timeline
    outdated: str | None = None  # why it may not describe its stack as that is today
    remarks: tuple[str, ...] = ()  # on how it was found

    def price_of(self, stage: StageResult | None) -> PriceRecord | None:
        return cost.stage_price(self.context, self.price, stage)

    @property
    def usd_per_million(self) -> float | None:
        return cost.usd_per(1e6, self.tokens_per_s, self.price_of(self.result.best))

    @property
    def usd_per_thousand_requests(self) -> float | None:
        return cost.usd_per(1000, self.requests_per_s, self.price_of(self.result.best))

    def quote(self, load: cost.RequiredLoad) -> cost.Quote | None:
        capacity = cost.measured_capacity(self.result)
        return cost.quote(load, capacity, cost.tested_fleet(self.context, self.price)) if capacity else None

    @property
    def token_kind(self) -> str:
        return cost.token_kind(self.result.run)

    @property
    def tokens_per_s(self) -> float:
        return cost.tokens_per_s(self.result.run, self.result.best) if self.result.best else 0

    @property
    def requests_per_s(self) -> float:
        return cost.sustained_rate(self.result.best) if self.result.best else 0

    @property
    def reply_tokens(self) -> float:
        best = self.result.best
        return best.output_tokens / best.requests.succeeded if best and best.requests.succeeded else 0

    @property
    def uncertainty(self) -> float | None:
        """Of the best stage's throughput, and so of its cost, as a share either way."""
        return self.result.best.throughput.uncertainty if self.result.best else None

    @property
    def targets(self) -> list[LatencyTarget]:
        return self.slo.targets if self.slo else []

    @property
    def targets_text(self) -> str:
        if not self.slo:
            return "none"
        limits = [f"{target.key} {target.limit_ms:,g} ms" for target in self.targets]
        return ", ".join([*limits, f"maxErrorRate {self.slo.max_error_rate * 100:g}%"])

    @property
    def passed(self) -> bool:
        return bool(self.result.best) and self.result.run.status == "completed" and not self.outdated

    @property
    def vouched_for(self) -> bool:
        return self.passed and self.result.verdict.trusted

    @property
    def model(self) -> str | None:
        server = self.context.server
        return (server and server.model) or self.result.run.model

    @property
    def machine(self) -> str:
        server = self.context.server
        if not server:
            return self.result.run.url
        machine = server.machine or "the cluster's nodes"
        return f"{machine} ({server.gpu})" if server.gpu else machine

    @property
    def hardware(self) -> str:
        server = self.context.server
        return f"{server.nodes} x {self.machine}" if server and server.nodes > 1 else self.machine

    @property
    def subject(self) -> str:
        """What was tested, and when."""
        run, server = self.result.run, self.context.server
        parts = [f"{self.model or 'A model'} on {self.hardware}", run.engine]
        parts.append(counted(server.replicas, "replica") if server and server.replicas > 1 else None)
        parts.append(run.started_at[:16].replace("T", " ") + " UTC")
        return plain(", ".join(filter(None, parts)))

    def timeline(self) -> list[store.Second]:
        """Raises StoreError if it is missing."""
        if not self.files:
            raise store.StoreError("The result came without its other files.")
        return store.read_timeline(self.files)


def read_path(path: Path) -> LoadedResult:
    """A folder, or a result's file under any name."""
    is_folder = os.path.isdir(path)  # noqa: PTH112  # Path's method raises on a name that is too long
    file = path / RESULT_FILE if is_folder else path
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        inside = sorted(str(each.parent) for each in path.glob(f"*/{RESULT_FILE}")) if is_folder else []
        hint = f" Name one of: {', '.join(inside[:8])}." if inside else ""
        raise input_error(file, f"cannot be read: {error.strerror}.{hint}", code="unreadable-file") from None
    if file.name != RESULT_FILE:
        return parse(file.stem, str(file), content)
    return parse(file.resolve().parent.name, str(file.parent), content, files=str(file.parent))


def read_bucket(url: str) -> LoadedResult:
    try:
        prefix = store.find_run(url)
        content = store.read_file(prefix, RESULT_FILE)
    except store.StoreError as error:
        raise input_error(url.partition("?")[0], error.cause, code="unreadable-file") from None
    prefix_shown = prefix.partition("?")[0].rstrip("/")
    return parse(prefix_shown.rpartition("/")[2], prefix_shown, content, files=prefix)


def parse(name: str, source: str, content: bytes, files: str | None = None) -> LoadedResult:
    if len(content) > MAX_FILE_BYTES:
        raise input_error(source, f"is over 4 MiB, which no result is. {WHAT_TO_GIVE}", code="too-large")
    try:
        document = json.loads(without_url_secrets(content.decode(json.detect_encoding(content))))
    except (ValueError, RecursionError) as error:
        raise input_error(source, f"is not JSON: {error}. {WHAT_TO_GIVE}", code="not-a-result") from None
    version = document.get("schema_version") if isinstance(document, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise input_error(source, "was written by a newer servefit. Upgrade to read it.", code="newer-format")
    try:
        result = Result.model_validate(document)
        context = RunContext.of(result)
        written = result.run.workload.get("slo")
        slo = None if written is None else Slo.model_validate(written)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its top level"
        raise input_error(
            source, f"is not a servefit result ({place}: {first['msg']}). {WHAT_TO_GIVE}", code="not-a-result"
        ) from None
    if damage := next(_damage(result, context), None):
        raise input_error(
            source, f"is damaged: {damage}. Copy it again, or repeat the run.", code="damaged-result"
        )
    # Earlier releases stored every variable's value.
    return LoadedResult(name, source, result, context_to_show(context), context.price, slo, files)


def _damage(result: Result, context: RunContext) -> Iterator[str]:
    """What the types allow, but no run writes."""
    indexes = [stage.index for stage in result.stages]
    if indexes != list(range(len(indexes))) or result.verdict.best_stage not in (None, *indexes):
        yield "some of its stages are missing"
    for stage in result.stages:
        if not (stage.load.users or stage.load.rate):
            yield f"stage {stage.index + 1} has no load"
    try:
        values = [*result.model_dump().items(), *context.model_dump().items()]
    except ValueError:
        yield "it is nested too deeply"
        return
    for key, value in values:  # grows as it is walked
        if isinstance(value, dict):
            values += value.items()
        elif isinstance(value, list):
            values += [(key, each) for each in value]
        elif isinstance(value, int | float) and value and not 1 / MAX_FIGURE < abs(value) < MAX_FIGURE:
            yield f"{key} is out of range"


def input_error(place: object, message: str, *, code: str) -> InputError:
    return InputError.at(plain(place), plain(message), code=code)
