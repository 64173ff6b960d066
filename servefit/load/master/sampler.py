"""Polls the server's and the GPU exporter's metrics through one stage."""

from time import perf_counter

import gevent
from gevent.pool import Pool

from ..config.errors import RequestFailed, printable
from ..config.settings import RunSettings
from ..result import ServerMetrics, StageResult
from ..transport.address import Address, secret_headers
from ..transport.http_client import fetch
from .replicas import ReplicaLog
from .server_metrics import ANSWERED, Sample, parse_sample, summarize, was_reset
from .watcher import ReplicaPod, Watcher

SAMPLE_EVERY_S = 1.0
READS_AT_ONCE = 16


class Sampler:
    def __init__(self, settings: RunSettings, watcher: Watcher | None = None) -> None:
        listed = enumerate(settings.target.replica_metrics_urls, 1)
        self._listed = [ReplicaPod(f"replica {number}", url) for number, url in listed]
        self._watcher, self._began = watcher, perf_counter()
        self._log = ReplicaLog() if self._replicas() is not None else None
        self._urls = settings.target.metrics_url, settings.workload.gpu_metrics_url
        self._server = Address.parse(settings.target.url, settings.workload.proxy)
        self.by_second: dict[int, Sample] = {}
        self._errors: dict[Address, str] = {}
        self._answered: set[Address] = set()
        self._first = self._sample()
        self._poller = gevent.spawn(self._poll) if any(self._urls) or self._log else gevent.Greenlet()

    def stop(self, opens: float, closes: float) -> tuple[ServerMetrics | None, bool]:
        """The figures for the window between these seconds, and whether the counters were reset."""
        self._poller.kill()
        last = self._sample()
        reset = self._log.was_reset if self._log else was_reset([self._first, *self.by_second.values(), last])
        during = [sample for second, sample in self.by_second.items() if opens <= second + 0.5 <= closes]
        return summarize(self._first, during, last, reset), reset

    def describe_replicas(self, stage: StageResult) -> None:
        if self._log:
            self._log.describe(stage)

    @property
    def problems(self) -> list[str]:
        """Returns a note for each address that has given no figures so far."""
        return [
            f"No metrics were read from {address}: {error}. Check that address."
            for address, error in self._errors.items()
            if address not in self._answered
        ]

    def _poll(self) -> None:
        began = perf_counter()
        while True:
            gevent.sleep((began + SAMPLE_EVERY_S / 2 - perf_counter()) % SAMPLE_EVERY_S)
            second = int(perf_counter() - began)
            self.by_second[second] = self._sample()
            gevent.sleep(SAMPLE_EVERY_S / 10)  # or an early timer could fire twice

    def _sample(self) -> Sample:
        server, exporter = (self._read(Address.parse(url)) if url else {} for url in self._urls)
        if self._log:
            server = self._read_replicas(self._log)
        return server | {name: value for name, value in exporter.items() if name.startswith("gpu_")}

    def _replicas(self) -> list[ReplicaPod] | None:
        return self._listed or (self._watcher.replicas() if self._watcher else None)

    def _read_replicas(self, log: ReplicaLog) -> Sample:
        at_s, replicas = perf_counter() - self._began, self._replicas() or []
        urls = log.wanted(replicas)
        samples = Pool(READS_AT_ONCE).map(self._read, [Address.parse(url) for url in urls.values()])
        return log.add(at_s, replicas, dict(zip(urls, samples, strict=True)))

    def _read(self, address: Address) -> Sample:
        if address.host == self._server.host:
            address = address._replace(proxy=self._server.proxy)
        try:
            text = fetch(address, secret_headers() if address.origin == self._server.origin else None)
        except RequestFailed as failure:
            self._errors[address] = printable(str(failure)).rstrip(".")
            return {}
        sample = parse_sample(text.decode(errors="replace"))
        if sample.keys() - {"started"}:  # which any process exports
            self._answered.add(address)
        else:
            self._errors[address] = "its reply holds none that servefit knows"
        return sample | {ANSWERED: 1}
