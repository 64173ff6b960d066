import pytest

from servefit.providers import notices


@pytest.fixture
def told(tmp_path, monkeypatch):
    """Reads the notices that `servefit run` would get."""
    monkeypatch.setenv(notices.VARIABLE, str(tmp_path / "notices"))
    return lambda: notices.read_notices(tmp_path / "notices")
