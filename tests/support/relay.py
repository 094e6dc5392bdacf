"""Carries one loopback port into a network namespace, through a Unix socket.

Outside, use `leading_to`. Inside, run this file with the port, the socket's path and perhaps an address to listen on.
It returns once it listens.
"""

import contextlib
import os
import socket
import sys
import threading


@contextlib.contextmanager
def leading_to(port, door):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(door)
        listener.listen()
        serving = threading.Thread(target=_serve, args=(listener, socket.AF_INET, ("127.0.0.1", port)))
        serving.start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            serving.join()


def _serve(listener, family, address):
    with contextlib.suppress(OSError):
        while True:
            threading.Thread(target=_join, args=(listener.accept()[0], family, address), daemon=True).start()


def _join(near, family, address):
    with near, socket.socket(family) as far, contextlib.suppress(OSError):
        far.connect(address)
        back = threading.Thread(target=_pump, args=(far, near), daemon=True)
        back.start()
        _pump(near, far)
        back.join()


def _pump(source, sink):
    with contextlib.suppress(OSError):
        while piece := source.recv(65536):
            sink.sendall(piece)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    inside = socket.create_server((sys.argv[3] if sys.argv[3:] else "127.0.0.1", int(sys.argv[1])))
    if not os.fork():  # the child ends with its PID namespace
        _serve(inside, socket.AF_UNIX, sys.argv[2])
