"""The probes that speak HTTP/2. Their libraries are loaded only on a host that has such a check."""

import asyncio
import ssl
from contextlib import closing

from google.protobuf.message import DecodeError
from grpclib.client import Channel
from grpclib.config import Configuration
from grpclib.exceptions import GRPCError, StreamTerminatedError
from grpclib.health.v1.health_grpc import HealthStub
from grpclib.health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from h2.connection import H2Connection
from h2.events import PingAckReceived
from h2.exceptions import ProtocolError

from trimtab_agent.shared.addresses import split_address
from trimtab_agent.shared.definitions import CheckDefinition
from trimtab_agent.shared.services import Status

Outcome = tuple[Status, str]
_STATE_NAMES = {number: name for name, number in HealthCheckResponse.ServingStatus.items()}


async def ask_health(check: CheckDefinition, tls: ssl.SSLContext | None) -> Outcome:
    """Calls grpc.health.v1.Health/Check."""
    # grpclib cancels the task whose connection is lost and leaves it marked so, which would spoil its later timeouts.
    return await asyncio.create_task(_ask_health(check, tls))


async def _ask_health(check: CheckDefinition, tls: ssl.SSLContext | None) -> Outcome:
    config = Configuration(ssl_target_name_override=check.tls_server_name or None)
    try:
        async with Channel(*split_address(check.target), ssl=tls, config=config) as channel:
            reply = await HealthStub(channel).Check(HealthCheckRequest(service=check.grpc_service))
    except GRPCError as error:
        return "critical", f"{error.status.name}\n{error.message or ''}".rstrip()
    except StreamTerminatedError:
        return "critical", _cut_off(tls, "GRPCUseTLS")
    except (DecodeError, AssertionError, NotImplementedError):  # the last two: an answer cut short, or compressed
        return "critical", "the answer is no gRPC health status"
    state = _STATE_NAMES.get(reply.status, f"unknown status {reply.status}")
    return "passing" if reply.status == HealthCheckResponse.SERVING else "critical", state


async def ping(check: CheckDefinition, tls: ssl.SSLContext | None) -> Outcome:
    name = (check.tls_server_name or None) if tls else None
    reader, writer = await asyncio.open_connection(*split_address(check.target), ssl=tls, server_hostname=name)
    connection = H2Connection()
    connection.initiate_connection()
    connection.ping(b"trimtab?")
    with closing(writer):
        while True:
            writer.write(connection.data_to_send())
            try:
                events = connection.receive_data(data := await reader.read(65536))
            except ProtocolError:
                return "critical", "the answer is not HTTP/2"
            if any(isinstance(event, PingAckReceived) for event in events):
                return "passing", "Success"
            if not data:
                return "critical", _cut_off(tls, "H2PingUseTLS")


def _cut_off(tls: ssl.SSLContext | None, field: str) -> str:
    return "the connection ended with no answer" + ("" if tls else f"; if the service speaks TLS, set {field}")
