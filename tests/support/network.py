"""Stand-ins for a bad network and for a service that checks probe."""

import contextlib
import http.server
import socket
import socketserver
import threading

from tests.support.programs import free_port


class _Background:
    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def address(self):
        return f"127.0.0.1:{self.server_address[1]}"


class Wire(_Background, socketserver.ThreadingTCPServer):
    """A TCP proxy between agents and the server, which can be cut, stalled or made to lose sync messages."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", free_port()), _Relay)
        self.upstream_port = upstream_port
        self.url = f"http://{self.address}"
        self.is_cut = self.is_stalled = False
        self.loses = None  # "requests" or "replies"
        self.sockets = set()
        self.trigger = None

    def cut_at(self, text):
        """Cuts as soon as an agent sends this, which does not get through."""
        self.trigger = text

    def cut(self):
        self.is_cut = True
        for each in list(self.sockets):
            _hang_up(each)

    def stall(self):
        """Nothing gets through, and neither end is told."""
        self.is_stalled = True

    def mend(self):
        if self.is_stalled:
            self.cut()  # those connections have lost bytes
        self.is_cut, self.is_stalled, self.loses, self.trigger = False, False, None, None


def _hang_up(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        wire, self.lose_reply = self.server, False
        wire.sockets.add(self.request)
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", wire.upstream_port)) as upstream:
            threading.Thread(target=self.carry_replies, args=[upstream], daemon=True).start()
            while (data := self.request.recv(65536)) and not wire.is_cut:
                if wire.is_stalled:
                    continue
                if wire.trigger and wire.trigger in data:
                    wire.cut()
                    break
                if data.startswith(b"POST /agent/v1/sync"):
                    if wire.loses == "requests":
                        break
                    self.lose_reply = wire.loses == "replies"
                upstream.sendall(data)
            _hang_up(upstream)
        wire.sockets.discard(self.request)

    def carry_replies(self, upstream):
        with contextlib.suppress(OSError):
            while (data := upstream.recv(65536)) and not self.lose_reply:
                if not self.server.is_stalled:
                    self.request.sendall(data)
        if not self.server.is_stalled:
            _hang_up(self.request)


class Target(_Background, http.server.ThreadingHTTPServer):
    """Answers every request with `status` and `text`, and keeps the paths asked for."""

    def __init__(self):
        super().__init__(("127.0.0.1", free_port()), _Answer)
        self.url = f"http://{self.address}"
        self.status, self.text, self.paths = 200, b"fine", []


class _Answer(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(self.server.text)

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()

    def log_message(self, *_):
        pass
