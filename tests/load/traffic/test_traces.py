"""A trace is read a column at a time, which must change nothing but the speed."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from servefit.load.config.errors import RunFailed
from servefit.load.config.prompts import Prompts
from servefit.load.traffic import scan
from servefit.load.traffic.reader import RecordReader
from tests.load.traffic.logs import write

LENGTHS = st.sampled_from([1, 1.0, 700, "700", "7e2"] * 8 + [0, "", None, True, -1, "1,000", [], {}])
ROW = {
    "timestamp": st.sampled_from([0, 1.5, "2", "2,5"] * 6 + ["2026-01-05 09:00:00", "Total", "", None]),
    "input_length": LENGTHS,
    "output_length": LENGTHS,
    "cached_tokens": LENGTHS,
    "session_id": st.sampled_from(["a", "b", 7, "", None]),
    "hash_ids": st.sampled_from([None, [], [0, 1, 5], "[3, 4]", ["a"]] * 3 + [7]),
}


@settings(derandomize=True, max_examples=200, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.fixed_dictionaries(ROW), min_size=2, max_size=3))
def test_columns_give_what_rows_give(tmp_path, drawn):
    path = write(tmp_path / "t.jsonl", [{key: record[key] for key in ROW} for record in drawn])

    def read():
        try:
            log = scan.scan(Prompts(file=path.name), path, None, True)
        except RunFailed as failure:
            return failure.cause
        return list(log.table), log.left_out, log.errors

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scan, "FIRST_RECORDS", 1)
        by_column = read()
        patch.setattr(RecordReader, "trace_columns", lambda *_: None)
        assert by_column == read()


def test_a_row_unlike_its_neighbours_is_read_or_named(load):
    rows = [{"input_length": 5, "output_length": 2}] * 100
    assert load([*rows, {"input_length": 5, "prompt": "Hello"}, *rows]).sent[100].text.endswith(" Hello")
    assert load([*rows, "Hello", *rows]).sent[100].text.endswith(" Hello")
    with pytest.raises(RunFailed, match="line 101: the prompt length 'many'"):
        load([*rows, rows[0] | {"input_length": "many"}, *rows])
