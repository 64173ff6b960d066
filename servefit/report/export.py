"""Results for programs and spreadsheets. The keys and the columns are file formats."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from servefit.load.result import PERCENTILES, Distribution, StageResult
from servefit.load.store import to_csv
from servefit.report.bill import api_json, bill_json
from servefit.report.cost import (
    Quote,
    RequiredLoad,
    cluster_usd_month,
    price_basis,
    sustained_rate,
    tokens_per_s,
    usd_per,
)
from servefit.report.gate import Gate
from servefit.report.loaded import LoadedResult
from servefit.report.measured import measured_bill
from servefit.report.ranking import Comparison
from servefit.report.recommendation import recommendation
from servefit.report.tables import cached_share
from servefit.report.text import plain
from servefit.report.warnings import warnings_of

METRICS = ("ttft", "tpot", "itl", "latency")
FIGURES = ("mean", *PERCENTILES, "max")
WORST_MINUTE = ("start_s", "failed", "ttft_p95_ms", "latency_p95_ms")
RUN_COLUMNS = ("run", "model", "hardware", "started_at", "status", "outdated", "usd_hour", "price_basis")
STAGE_COLUMNS = (
    *("stage", "users", "rate", "best", "met", "missed", "trusted", "succeeded", "failed", "unfinished"),
    *("requests_per_s", "output_tokens_per_s", "usd_per_million_tokens"),
    *(f"{metric}_{figure}_ms" for metric in METRICS for figure in FIGURES),
    "failures",
    *("uncertainty", "usd_per_thousand_requests", "priced_tokens", "prompt_tokens_per_s", "cached_share"),
    *(f"first_answer_{figure}_ms" for figure in FIGURES),
    "replay",
    *(f"worst_minute_{key}" for key in WORST_MINUTE),
    "ttft_p50_ms_by_turn",
    "probe",
)


def summary(loaded: LoadedResult, demand: RequiredLoad) -> dict[str, Any]:
    quote, bill = loaded.quote(demand), measured_bill(loaded, demand)
    return {
        "name": loaded.name,
        "source": loaded.source,
        "ok": loaded.passed,
        "outdated": loaded.outdated,
        "remarks": list(loaded.remarks),
        "verdict": loaded.result.verdict.model_dump(mode="json"),
        "price": loaded.price and loaded.price.model_dump(mode="json"),
        "usd_per_million_tokens": loaded.usd_per_million,
        "priced_tokens": loaded.token_kind,
        "usd_per_thousand_requests": loaded.usd_per_thousand_requests,
        "usd_month": quote and quote.usd_month,
        "month_rate": quote and quote.rate,
        "cluster_usd_month": cluster_usd_month(loaded.context.stack),
        **_fleet_keys(quote if demand.rate else None),
        "uncertainty": loaded.uncertainty,
        **(bill_json(bill) | {"api": api_json(bill)} if bill else {}),
    }


def _fleet_keys(quote: Quote | None) -> dict[str, Any]:
    if not quote:
        return {"fleet": None, "fleet_range": None}
    return {
        "fleet": {key: getattr(quote.fleet, key) for key in ("replicas", "nodes", "usd_hour")},
        "fleet_range": {
            "nodes": [quote.fleet.nodes, None]
            if quote.is_lower_bound
            else [quote.smallest.nodes, quote.largest.nodes],
            "is_lower_bound": quote.is_lower_bound,
            "next_rate": quote.next_rate,
        },
    }


def gate_summary(gate: Gate) -> dict[str, Any]:
    limit = gate.rules.max_regression
    return {
        "passed": gate.passed,
        "failures": gate.failures,
        "notes": gate.notes,
        "changes": [
            asdict(each) | {"change": each.share, "fails": each.exceeds(limit)} for each in gate.changes
        ],
    }


def comparison(ranking: Comparison) -> dict[str, Any]:
    return {
        "ok": bool(ranking.winner),
        "recommendation": recommendation(ranking),
        "winner": ranking.winner and ranking.winner.loaded.name,
        "tied": [each.loaded.name for each in ranking.tied],
        "rate": ranking.demand.rate,
        "headroom": ranking.demand.headroom,
        "runs": [
            summary(each.loaded, ranking.demand) | {"label": each.label, "differs": each.variant.settings}
            for each in ranking.entries
        ],
        "warnings": warnings_of(ranking),
    }


def stages_csv(results: Iterable[LoadedResult]) -> str:
    """A row for each stage of each run."""
    rows = (
        [*_run_cells(loaded), *_stage_cells(loaded, stage)]
        for loaded in results
        for stage in loaded.result.stages
    )
    return to_csv([(*RUN_COLUMNS, *STAGE_COLUMNS), *(list(map(_inert, row)) for row in rows)])


def _run_cells(loaded: LoadedResult) -> list[object]:
    run, price = loaded.result.run, loaded.price
    subject = [
        loaded.name,
        loaded.model,
        loaded.hardware,
        run.started_at,
        run.status,
        bool(loaded.outdated),
    ]
    return [*subject, price and price.usd_hour, price and price_basis(price)]


def _stage_cells(loaded: LoadedResult, stage: StageResult) -> list[object]:
    requests, worst = stage.requests, stage.worst_minute
    price = None if stage.probe else loaded.price_of(stage)
    cost = usd_per(1e6, tokens_per_s(loaded.result.run, stage), price)
    request_cost = usd_per(1000, sustained_rate(stage), price)
    times = [getattr(stage, f"{metric}_ms") for metric in METRICS]
    return [
        *(stage.index + 1, stage.load.users, stage.load.rate, stage is loaded.result.best, stage.met),
        " ".join(check.target for check in stage.missed),
        *(not stage.marks, requests.succeeded, requests.failed, requests.unfinished),
        *(stage.throughput.requests_per_s, stage.throughput.output_tokens_per_s, cost and round(cost, 6)),
        *(getattr(each, figure) for each in times for figure in FIGURES),
        "; ".join(f"{each.cause} x{each.count}: {each.sample}" for each in stage.failures),
        *(stage.throughput.uncertainty, request_cost and round(request_cost, 6), loaded.token_kind),
        *(stage.throughput.prompt_tokens_per_s, cached_share(stage)),
        *(getattr(stage.first_answer_ms or Distribution(), figure) for figure in FIGURES),
        stage.load.replay,
        *(worst and getattr(worst, key) for key in WORST_MINUTE),
        "; ".join(f"{each.turn}: {each.ttft_p50_ms}" for each in stage.turns or () if each.ttft_p50_ms),
        stage.probe,
    ]


def _inert(cell: object) -> object:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    if not isinstance(cell, str):
        return cell
    text = plain(cell).strip()
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
