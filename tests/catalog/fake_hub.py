"""A loopback server that answers as the Hugging Face Hub does."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler

from servefit.catalog.tables import FOLDER

GIB = 2**30
TOKEN = "hf_loopback_only"
CONFIG = json.loads((FOLDER / "presets.json").read_bytes())["llama-3.1-8b-instruct"]["config"]
INDEX = {"metadata": {"total_size": 30 * GIB}, "weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}
DOCUMENTS = {"config.json": CONFIG, "model.safetensors.index.json": INDEX}
SHARDS = {"1.safetensors": 10 * GIB, "2.safetensors": 5 * GIB}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.seen.append((self.command, self.path))
        repo, _, rest = self.path.lstrip("/").partition("/resolve/")
        revision, _, name = rest.partition("/")
        if repo == "org/down":
            return self.answer(503)
        if repo not in ("org/open", "org/gated"):
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        if repo == "org/gated" and self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer(401, {"X-Error-Code": "GatedRepo"})
        if revision == "nope":
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if name not in DOCUMENTS | SHARDS:
            return self.answer(404, {"X-Error-Code": "EntryNotFound"})
        headers = {"X-Repo-Commit": "a" * 40, "ETag": hashlib.sha1(name.encode()).hexdigest()}
        if name in SHARDS:
            return self.answer(200, headers | {"X-Linked-Size": SHARDS[name]})
        return self.answer(200, headers, json.dumps(DOCUMENTS[name]).encode())

    do_GET = do_HEAD

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
