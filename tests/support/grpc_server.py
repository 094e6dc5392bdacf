"""gRPC's own health server, in a process of its own because its threads do not survive a fork."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

TLS_NAME = "grpc.test"


@contextlib.contextmanager
def health_server(folder):
    """It serves "" and "shop.Cart", but not "shop.Down". `secure` has a certificate for TLS_NAME from `ca`."""
    from project.commands.tls import issue
    from tests.support.programs import Process, free_port, is_listening
    from tests.support.waiting import until

    certificate, ports = issue(folder, [TLS_NAME]), (free_port(), free_port())
    plain, secure = (f"127.0.0.1:{port}" for port in ports)
    process = Process([sys.executable, "-P", __file__, plain, secure, certificate.chain], folder / "grpc.log").start()
    try:
        until(lambda: not process.running or all(map(is_listening, ports)), "the gRPC server")
        assert process.running, process.output()
        yield SimpleNamespace(plain=plain, secure=secure, ca=certificate.ca)
    finally:
        process.kill()


def _serve(plain, secure, chain_with_key):
    import grpc
    from grpc_health.v1 import health, health_pb2, health_pb2_grpc

    servicer, server, pem = (
        health.HealthServicer(),
        grpc.server(ThreadPoolExecutor(2)),
        Path(chain_with_key).read_bytes(),
    )
    servicer.set("shop.Cart", health_pb2.HealthCheckResponse.SERVING)
    servicer.set("shop.Down", health_pb2.HealthCheckResponse.NOT_SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    server.add_insecure_port(plain)
    server.add_secure_port(secure, grpc.ssl_server_credentials([(pem, pem)]))
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
