"""Passes a worker's measurements to the master in small batches, and watches the worker's own strain."""

from time import perf_counter, process_time
from typing import Any

import gevent
import psutil
from locust.runners import Runner

from .histogram import Histogram
from .messages import REPORT, Report, Row

TICK_S = 0.05
REPORT_EVERY_S = 1.0
BATCH_ROWS = 64


class Reporter:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._stage, self._began = runner, 0, 0.0
        self.in_flight = 0
        self.fell_behind = False
        self.notes: set[str] = set()
        self._rows: list[Row] = []
        self._gaps = Histogram()
        self._lags: list[float] = []
        self._process, self._cpu_before, self._reported_at = psutil.Process(), 0.0, 0.0
        self._timer = gevent.Greenlet()

    def open(self, stage: int, began: float) -> None:
        """Requests that ended since the last stage was closed join this one's warm-up."""
        self._rows = [row.handed_over(began - self._began) for row in self._rows]
        self._gaps, self.fell_behind = Histogram(), False
        self._stage, self._began, self._reported_at, self._cpu_before = stage, began, began, process_time()
        self._timer = self._runner.greenlet.spawn(self._watch)

    def add(self, row: Row, gaps: list[float]) -> None:
        self._rows.append(row)
        self._gaps.extend(gaps)
        if len(self._rows) >= BATCH_ROWS and self._timer:
            self._report()

    def close(self, stopped_sending_at: float) -> None:
        """Sends the stage's last report, unless it has been sent."""
        if timer := self._timer:
            self._timer = gevent.Greenlet()
            timer.kill(block=False)
            self._report(stopped_sending_at)

    def _watch(self) -> None:
        with gevent.get_hub().loop.timer(TICK_S, TICK_S) as ticker:
            self._start_tick(ticker)
            while True:
                gevent.sleep(self._reported_at + REPORT_EVERY_S - perf_counter())
                if perf_counter() >= self._reported_at + REPORT_EVERY_S:  # or a full batch went meanwhile
                    self._report()

    def _start_tick(self, ticker: Any) -> None:
        ticker.again(self._on_tick, ticker, perf_counter() + TICK_S, update=True)

    def _on_tick(self, ticker: Any, due: float) -> None:
        """A timer is late by as much as a token would wait to be read."""
        lag = max(perf_counter() - due, 0)
        # One long stall stands for all the ticks that it held up.
        while lag >= 0:
            self._lags.append(lag)
            lag -= TICK_S
        self._start_tick(ticker)

    def _report(self, stopped_sending_at: float | None = None) -> None:
        self._reported_at = perf_counter()
        lags = Histogram()
        lags.extend(self._lags)
        report = Report(
            self._stage,
            self._rows,
            self._gaps.pack(),
            lags.pack(),
            self.in_flight,
            self._reported_at - self._began,
            process_time() - self._cpu_before,
            self._process.memory_info().rss / 1e6,
            stopped_sending_at,
            self.fell_behind,
            tuple(self.notes),
        )
        self._rows, self._gaps, self._lags = [], Histogram(), []
        self._runner.send_message(REPORT, report)
