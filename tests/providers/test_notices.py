import subprocess
import sys

from servefit.providers import notices
from servefit.providers.notices import Notice, post, read_notices


def test_the_last_whole_notice_of_each_kind_is_read_whichever_process_posted_it(tmp_path, monkeypatch):
    file, sold_out = tmp_path / "notices", Notice("sold-out", 'Zürich has\nno "L4".', ("b", "c"))
    post(sold_out)  # outside a run
    assert read_notices(file) == {}
    monkeypatch.setenv(notices.VARIABLE, str(file))
    post(Notice("sold-out", "earlier"))
    post(sold_out)
    provider = f"from {notices.__name__} import *; post(Notice('nothing-left', 'Clear.'))"
    subprocess.run([sys.executable, "-c", provider], check=True)
    file.write_text(file.read_text() + '{"kind": "not-conf')
    assert read_notices(file) == {"sold-out": sold_out, "nothing-left": Notice("nothing-left", "Clear.")}
