import base64
import hmac
import http.server
import json
import threading
from dataclasses import dataclass

from tests.support.network import _Background
from tests.support.programs import free_port


@dataclass
class Call:
    path: str
    headers: dict
    body: bytes

    @property
    def event(self):
        return json.loads(self.body)

    def is_signed_with(self, secret):
        signed = f"{self.headers['webhook-id']}.{self.headers['webhook-timestamp']}.".encode() + self.body
        signature = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
        return self.headers["webhook-signature"] == f"v1,{base64.b64encode(signature).decode()}"


class Receiver(_Background, http.server.ThreadingHTTPServer):
    """Takes webhook posts and pings. While `answering` is clear, it keeps the caller waiting."""

    def __init__(self):
        super().__init__(("127.0.0.1", free_port()), _Take)
        self.url = f"http://{self.address}/hook/private-path?key=private-key"
        self.status, self.calls, self.answering = 204, [], threading.Event()
        self.answering.set()

    def shutdown(self):
        self.answering.set()
        super().shutdown()

    def answer(self, _call):
        return self.status, {"Location": "/elsewhere"}

    def handle_error(self, *_):
        pass  # a caller that gave up


class _Take(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.path, {key.lower(): value for key, value in self.headers.items()}, body)
        self.server.calls.append(call)
        self.server.answering.wait()
        status, headers = self.server.answer(call)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass
