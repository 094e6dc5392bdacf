"""A stand-in for the server that gives an agent exactly the assignment and catalog that a test wants."""

import contextlib
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec

from tests.support.programs import free_port
from trimtab_agent.runtime import identity, launch
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.shared import runs, wire


class CatalogDesk:
    def __init__(self, data):
        self.data, self.port = data, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.environment, self.rollout, self.plugins = "staging", 1, {}
        self.resources, self.error, self.files = [], "", {}
        self.unlisted = ()
        self.moves = []  # the environments that the next catalog requests move the host to
        self.refusals = {}  # (status, code) by call, or a function of the body that gives that or None
        self.away = False
        self.calls, self.facts, self.reports, self.states, self.services = [], [], [], [], set()
        self.services_at_report = None
        self._orders, self._version, self._news = runs.ConfigOrders(1, 1800), 0, threading.Condition()
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.desk = self
        data.mkdir()
        DataFolder(data).write(identity.FILE, identity.Identity(host="web1"))
        DataFolder(data).write(launch.FILE, launch.Launch(self.url, True, configure=False, hint="production"))

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def order(self, **changes):
        with self._news:
            self._orders = msgspec.structs.replace(self._orders, **changes)
            self._version += 1
            self._news.notify_all()

    def offer(self, content):
        digest = hashlib.sha256(content.encode()).hexdigest()
        self.files[digest] = content.encode()
        return digest

    def answer(self, call, body):
        self.calls.append(call.partition("/")[0])
        refusal = self.refusals.get(call.partition("/")[0])
        if refusal := refusal(body) if callable(refusal) else refusal:
            return refusal[0], wire.Failure(refusal[1], f"Refused: {refusal[1]}.")
        if call.startswith("file/"):
            content = self.files.get(call.removeprefix("file/"))
            return (403, wire.Failure("no-such-file", "Not yours.")) if content is None else (200, content)
        return 200, getattr(self, f"_{call}", lambda _: {})(body)

    def _hello(self, _):
        return wire.Welcome("web1", self.environment, 0.2)

    def _heartbeat(self, _):
        return wire.HeartbeatReply(0.2)

    def _sync(self, body):
        message = msgspec.json.decode(body, type=wire.Sync)
        kept = set() if message.full else self.services - set(message.removed)
        self.services = kept | {each.service.id for each in message.services}
        return wire.SyncReply(wire.ServiceOrders(message.seq, 1))

    def _poll(self, body):
        poll = msgspec.json.decode(body, type=wire.Poll)
        with self._news:
            if self._news.wait_for(lambda: poll.config_orders not in (None, self._version), min(poll.wait, 1)):
                return wire.PollReply(1, config_orders_version=self._version, config_orders=self._orders)
        return wire.PollReply(1)

    def _config(self, body):
        self.states.append(msgspec.json.decode(body, type=runs.ConfigState))
        return {}

    def _assignment(self, _):
        plugins = {name: self.offer(code) for name, code in self.plugins.get(self.environment, {}).items()}
        return runs.Assignment(self.environment, self._orders, self.rollout, f"revision{self.rollout}", plugins)

    def _catalog(self, body):
        self.facts.append(msgspec.json.decode(body, type=runs.CatalogAsk).facts)
        if self.moves:
            self.environment = self.moves.pop(0)
            self.order(run=self._orders.run + 1)
            return runs.CatalogAnswer(self._assignment(None))
        return runs.CatalogAnswer(self._assignment(None), tuple(self.resources), self.error, unlisted=self.unlisted)

    def _run(self, body):
        self.services_at_report = set(self.services)
        self.reports.append(msgspec.json.decode(body, type=runs.RunReport))
        return {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.desk.away:
            self.close_connection = True
            return
        status, answer = self.server.desk.answer(self.path.removeprefix(wire.PREFIX), body)
        content = answer if isinstance(answer, bytes) else msgspec.json.encode(answer)
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *_):
        pass
