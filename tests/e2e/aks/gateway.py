"""An HTTPS proxy that answers for the clouds' hosts itself, so that a program can reach nothing else."""

import contextlib
import json
import os
import ssl
import threading
from dataclasses import dataclass
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import trustme

LOGINS = ("ARM_", "AZURE_", "GOOGLE_", "CLOUDSDK_", "ACTIONS_ID_TOKEN_", "IDENTITY_", "MSI_")


@dataclass
class Request:
    method: str
    host: str
    target: str
    headers: object
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def fields(self):
        """Of the query and of a form."""
        return dict(parse_qsl(urlsplit(self.target).query) + parse_qsl(self.body.decode(errors="replace")))

    @property
    def token(self):
        return self.headers.get("Authorization", "").removeprefix("Bearer ")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    host = ""

    def do_CONNECT(self):
        self.host = self.path.rpartition(":")[0]
        if not self.server.service(self.host):
            self.send_error(403)
            return
        self.send_response(200)
        self.end_headers()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.server.authority.issue_cert(self.host).configure_cert(context)
        self.request = context.wrap_socket(self.connection, server_side=True)
        self.setup()
        self.close_connection = False

    def answer(self):
        host = self.host or urlsplit(self.path).hostname
        if not (service := self.server.service(host)):
            self.send_error(403)
            return
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body, *more = service(Request(self.command, host, self.path, self.headers, sent))
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response_only(status)
        for name, value in {"content-length": len(content), **(more[0] if more else {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = answer

    def finish(self):
        super().finish()
        self.request.close()

    def log_message(self, *_):
        pass


class Gateway(ThreadingHTTPServer):
    """`services` holds, by a host's pattern, a function from a Request to (status, body) or (status, body, headers)."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.services, self.strangers, self.authority = {}, [], trustme.CA()
        trusted, proxy = str(folder / "authority.pem"), f"http://127.0.0.1:{self.server_port}"
        self.authority.cert_pem.write_to_path(trusted)
        kept = {name: value for name, value in os.environ.items() if not name.startswith(LOGINS)}
        proxies = {
            "https_proxy": proxy,
            "http_proxy": proxy,
            "all_proxy": proxy,
            "no_proxy": "127.0.0.1,localhost",
        }
        self.env = kept | proxies | {name.upper(): value for name, value in proxies.items()}
        self.env |= {"SSL_CERT_FILE": trusted, "REQUESTS_CA_BUNDLE": trusted, "NO_GCE_CHECK": "true"}
        self.env |= {"CLOUDSDK_CONFIG": str(folder), "AZURE_CONFIG_DIR": str(folder)}

    def service(self, host):
        found = next((each for pattern, each in self.services.items() if fnmatch(host, pattern)), None)
        self.strangers += [host] if found is None else []
        return found


@contextlib.contextmanager
def gateway_in(folder):
    with Gateway(folder) as gateway:
        threading.Thread(target=gateway.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield gateway
        finally:
            gateway.shutdown()
    assert gateway.strangers == []
