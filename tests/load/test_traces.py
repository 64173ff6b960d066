"""A trace is read a column at a time, which must change nothing but the speed."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servefit.load.config.errors import RunFailed
from servefit.load.config.prompts import Prompts
from servefit.load.traffic.entry import Reader
from servefit.load.traffic.files import read_entries
from servefit.load.traffic.traces import BATCH_ROWS, read_alike
from servefit.load.traffic.values import Clock, Fault

LENGTHS = st.sampled_from([0, 1, 1.0, 700, "700", "7e2", "", None] * 3 + [True, -1, "1,000", [], {}])
ROW = {
    "timestamp": st.sampled_from([0, 1.5, "2", "2,5"] * 3 + ["2026-01-05 09:00:00", "", None]),
    "input_length": LENGTHS,
    "output_length": LENGTHS,
    "hash_ids": st.sampled_from([None, [], [0, 1, 5], "[3, 4]", ["a"], 7]),
}


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.fixed_dictionaries(ROW), min_size=1, max_size=3), st.booleans())
def test_columns_give_what_rows_give(drawn, timed):
    records = [{key: record[key] for key in ROW} for record in drawn]  # a file's rows keep one order of keys
    reader = Reader(clock=Clock(None) if timed else None)
    try:
        expected = [entry for record in records for entry in reader.entries(record)]
    except Fault:
        expected = None
    has_list = any([] in (record["input_length"], record["output_length"]) for record in records)
    assert read_alike(records, None, Clock(None) if timed else None) == (None if has_list else expected)


def test_a_row_unlike_its_neighbours_is_read_or_named(tmp_path):
    def read(odd):
        rows = [{"input_length": 5}] * (BATCH_ROWS + 3)
        (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, [*rows, odd, *rows])))
        return list(read_entries(Prompts(file=path.name), path))

    entries = read({"input_length": 5, "prompt": "Hello"})
    assert [entry.prompt for entry in entries] == [
        *[""] * (BATCH_ROWS + 3),
        "Hello",
        *[""] * (BATCH_ROWS + 3),
    ]
    assert read("Hello")[BATCH_ROWS + 3].prompt == "Hello"
    with pytest.raises(RunFailed, match=f"line {BATCH_ROWS + 4}: the prompt length 'many'"):
        read({"input_length": "many"})
