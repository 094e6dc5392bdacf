"""Stands in for your app: it answers each request with a greeting, its host and its port."""

import os
import socket
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

PORT = int(sys.argv[1])


class Greeter(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{os.environ['GREETING']} from {socket.gethostname()}:{PORT}\n".encode())


ThreadingTCPServer.allow_reuse_address = True
ThreadingTCPServer(("", PORT), Greeter).serve_forever()
