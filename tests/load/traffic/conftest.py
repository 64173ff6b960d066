import pytest

from tests.load.traffic.logs import Loaded, write


@pytest.fixture
def load(tmp_path):
    return lambda records, name="p.jsonl", **how: Loaded(write(tmp_path / name, records), **how)
