"""`servefit traffic` against a real Prometheus that scrapes real vLLM, on the CPU."""

import contextlib
import json
import os
import subprocess
import time

import pytest

from tests.e2e.local import fetch
from tests.e2e.project import ON_VLLM, VLLM, WEIGHTS
from tests.load.runs import free_port
from tests.stacks import ROOT, config_of

SERVER = {"model": str(WEIGHTS), "maxModelLen": 512, "extraArgs": ["--enable-prompt-tokens-details"]}
RATE, SECONDS = 1, 60


def servefit(*words):
    return json.loads(subprocess.check_output([ROOT / ".venv/bin/servefit", *map(str, words), "--json"]))


@contextlib.contextmanager
def prometheus(folder, target):
    scrape = {"job_name": "vllm", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    (config := folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    address = f"127.0.0.1:{free_port()}"
    flags = [
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(["prometheus", *flags, "--log.level=error"]) as process:
        try:
            for _ in range(120):
                with contextlib.suppress(OSError):
                    if '"1"' in fetch(f"http://{address}/api/v1/query?query=up"):
                        break
                time.sleep(0.5)
            yield f"http://{address}"
        finally:
            process.terminate()


def test_a_trace_has_the_lengths_and_the_rate_that_were_sent(project, tmp_path):
    project.env |= {"PATH": f"{VLLM}/bin{os.pathsep}{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
    project.up(config_of({"cluster": {"provider": "local"}, "inference": ON_VLLM | SERVER}))
    url, trace = project.outputs()["url"], tmp_path / "trace.jsonl"
    lengths = ["--prompt-tokens", "10-50", "--shared-prefix-tokens", "128", "--output-tokens", "1-4"]
    servefit("bench", url, *lengths, "--users", "1", "--requests", "2")  # the first steps are slow
    with prometheus(tmp_path, url.removeprefix("http://")) as address:
        load = ["--rate", RATE, "--arrivals", "constant", "--duration", f"{SECONDS}s", "--warmup", "0"]
        (stage,) = servefit("bench", url, *lengths, *load)["stages"]
        time.sleep(3)
        read = servefit("traffic", address, "--range", "10m", "--selector", 'job="vllm"', "--out", trace)
    count = stage["requests"]["succeeded"]
    sent = (
        count,
        stage["prompt_tokens"] / count,
        stage["output_tokens"] / count,
        RATE,
        stage["cached_share"],
    )
    for each in read, servefit("traffic", trace):
        means = (each["prompt_tokens"]["mean"], each["output_tokens"]["mean"])
        found = (each["requests"], *means, each["mean_rate"], each["reusable_share"])
        print(f"sent {sent}, read {found}")
        assert found == pytest.approx(sent, rel=0.1)
