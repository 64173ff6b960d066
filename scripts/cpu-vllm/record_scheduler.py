"""Runs the workloads of tests/speed/scheduler_cases.py through vLLM's real scheduler, in virtual time.

Usage: ~/.cache/servefit/vllm/bin/python scripts/cpu-vllm/record_scheduler.py [NAME...]

No model runs. The answers go to tests/speed/vllm-scheduler.json, and the tests hold the simulator to them.
"""

import heapq
import json
import multiprocessing
import os
import random
import sys
import tempfile
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from record_plans import EngineArgs, EngineCore, UniProcExecutor, checkpoint_as_on_a_gpu, vllm
from vllm import SamplingParams
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request

TESTS = Path(__file__).parents[2] / "tests/speed"
RECORD = TESTS / "vllm-scheduler.json"
sys.path.append(os.fspath(TESTS))
import scheduler_cases as cases  # noqa: E402


def engine_of(case):
    checkpoint_as_on_a_gpu()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(case["config"]))
        config = EngineArgs(
            model=folder,
            skip_tokenizer_init=True,
            distributed_executor_backend="uni",
            dtype="bfloat16",
            block_size=16,
            enable_prefix_caching=True,
            max_model_len=cases.MAX_LENGTH,
            max_num_seqs=case.get("sequences", cases.MAX_SEQUENCES),
            max_num_batched_tokens=cases.MAX_TOKENS,
            num_gpu_blocks_override=case["blocks"] + 1,  # one block is never handed out
        ).create_engine_config()
        config.scheduler_config.async_scheduling = case.get("ahead", True)
        return EngineCore(config, UniProcExecutor, collect_stats=False)


def text_of(key, count):
    draw = random.Random(str(key))
    return [draw.randrange(10, 30000) for _ in range(count)]


class Run:
    def __init__(self, case):
        self.engine = engine_of(case)
        self.scheduler, self.depth = self.engine.scheduler, 2 if case.get("ahead", True) else 1
        traffic = list(cases.conversations(**case["traffic"]))
        self.due = [(start, number, 0) for number, (start, _) in enumerate(traffic)]
        self.turns = [turns for _, turns in traffic]
        self.requests, self.done = {}, []

    def tokens_of(self, number, place):
        """Returns the turn's prompt and reply. A conversation's text is one sequence, which each turn continues."""
        prompt, output, pieces, extends, _ = self.turns[number][place]
        shared = [token for key, size in (pieces[:-1] if extends else pieces) for token in text_of(key, size)]
        text = shared + text_of(number, prompt + output - len(shared))
        return text[:prompt], text[prompt:]

    def add_due(self, now):
        while self.due and self.due[0][0] <= now:
            sent, number, place = heapq.heappop(self.due)
            prompt, reply = self.tokens_of(number, place)
            request = Request(
                request_id=f"{number}-{place}",
                prompt_token_ids=prompt,
                sampling_params=SamplingParams(max_tokens=len(reply), ignore_eos=True),
                pooling_params=None,
                block_hasher=self.engine.request_block_hasher,
            )
            self.requests[request.request_id] = {"request": request, "sent": sent, "reply": reply}
            self.scheduler.add_request(request)

    def schedule(self):
        """Returns the step, its seconds, and the requests that get a token from it."""
        step, times = self.scheduler.schedule(), cases.STEP
        seconds, sampled = times["fixed"] + times["per_token"] * step.total_num_scheduled_tokens, set()
        for name, count in step.num_scheduled_tokens.items():
            known = self.requests[name]
            request = known["request"]
            position = request.num_computed_tokens - count
            known.setdefault("cached", position)
            seconds += position * times["read"]
            if count > 1:
                seconds += count * (position + count / 2) * times["score"]
            if request.num_computed_tokens >= request.num_tokens:
                sampled.add(name)
        return step, seconds if step.total_num_scheduled_tokens else 0, sampled

    def finish(self, step, sampled, now):
        names = list(step.num_scheduled_tokens)
        running = [self.requests.get(name) for name in names]
        tokens = [
            known["reply"][known["request"].num_output_tokens :][:1] if known and name in sampled else []
            for name, known in zip(names, running, strict=True)
        ]
        self.scheduler.update_from_output(step, ModelRunnerOutput(names, tokens))
        for name, known in zip(names, running, strict=True):
            if known and (request := known["request"]).num_output_tokens:
                first = known.setdefault("first", now)
                if request.is_finished():
                    lengths = request.num_prompt_tokens, request.num_output_tokens
                    self.done.append(
                        (known["sent"], first, now, *lengths, known["cached"], request.num_preemptions)
                    )
                    del self.requests[name]
                    number, place = map(int, name.split("-"))
                    if place + 1 < len(self.turns[number]):
                        heapq.heappush(self.due, (now + self.turns[number][place][4], number, place + 1))

    def figures(self):
        now, queued = 0.0, deque()
        while self.due or self.requests:
            if not self.requests and not queued:
                now = max(now, self.due[0][0])
            self.add_due(now)
            while len(queued) < self.depth:
                queued.append(self.schedule())
            step, seconds, sampled = queued.popleft()
            self.finish(step, sampled, now := now + seconds)
            if not self.requests:
                queued.clear()
        groups = self.scheduler.kv_cache_config.kv_cache_groups
        return {"version": vllm.__version__, "groups": len(groups), **cases.figures(self.done)}


def answer(name):
    return Run(cases.CASES[name]).figures()


def main(*names):
    record = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    for name in names or cases.CASES:
        # vLLM keeps global state, so each case gets a copy of this process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            record[name] = pool.submit(answer, name).result()
        print(name, record[name], flush=True)
        RECORD.write_text(
            json.dumps({name: record[name] for name in cases.CASES if name in record}, indent=1) + "\n"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
