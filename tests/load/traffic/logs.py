"""Writes prompt files, and gives what a test would send of them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from servefit.load.config.workload import Workload
from servefit.load.traffic.maker import PromptMaker
from servefit.load.traffic.pool import build_pool
from servefit.load.traffic.scan import scan
from servefit.load.traffic.selection import Selection
from servefit.load.traffic.summary import summarize


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def count_words(text):
    return len(text.split())


def unmarked(text):
    return text.split(" ", 6)[6]


def unmarked_chat(messages):
    first = [message["role"] for message in messages].index("user")
    return [
        message | {"content": unmarked(message["content"])} if at in (0, first) else message
        for at, message in enumerate(messages)
    ]


def write(path, records):
    if isinstance(records, bytes | str):
        path.write_bytes(records if isinstance(records, bytes) else records.encode())
    elif path.suffix == ".parquet":
        pq.write_table(records if isinstance(records, pa.Table) else pa.Table.from_pylist(records), path)
    else:
        path.write_text("\n".join(map(json.dumps, records)))
    return path


class Loaded:
    def __init__(self, path, workload=(), prompts=(), turns=None, replay=False, chat=True):
        given = {"prompts": {"file": str(path), **dict(prompts)}, "turns": turns, **dict(workload)}
        self.path = path
        self.workload = Workload.model_validate(given | ({"stages": [{"replay": 1}]} if replay else {}))
        self.pool, self.report = build_pool(self.workload, count_words, 1, chat=chat)

    def maker(self, stage=0, **place):
        return PromptMaker(self.workload, self.pool, 1, stage, **place)

    def make(self, number, **place):
        maker = self.maker(**place)
        return [maker.make() for _ in range(number)]

    @property
    def first(self):
        return self.maker().make()

    @property
    def sent(self):
        """Each row's prompt, in the file's order or that of its times."""
        return [prompt for _, prompt in self.maker().replay()]

    @property
    def lengths(self):
        return [(prompt.tokens, prompt.output_tokens) for prompt in self.sent]

    @property
    def times(self):
        return [at for at, _ in self.maker().replay()]

    @property
    def summary(self):
        return summarize(Selection(scan(self.workload.prompts, self.path, None, True), self.workload))
