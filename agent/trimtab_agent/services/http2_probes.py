"""The probes that speak HTTP/2. Their libraries are loaded only on a host that has such a check.

grpclib's own client is not used, since it reads an answer of any size into memory.
"""

import asyncio
import ssl
from contextlib import closing, suppress
from urllib.parse import unquote

from google.protobuf.message import DecodeError
from grpclib.const import Status as CallStatus
from grpclib.health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from h2 import events
from h2.connection import H2Connection
from h2.exceptions import ProtocolError

from trimtab_agent.shared.addresses import split_address
from trimtab_agent.shared.definitions import CheckDefinition
from trimtab_agent.shared.services import Status

Outcome = tuple[Status, str]
MOST_ANSWER_BYTES = 32 * 1024  # below HTTP/2's first window, so a sender never waits for more room
_STATE_NAMES: dict[int, str] = {number: name for name, number in HealthCheckResponse.ServingStatus.items()}
_CALL_ERRORS = {str(each.value): each.name for each in CallStatus}
_STREAM, _PREFIX_BYTES = 1, 5


class _NoAnswer(Exception):
    """The target took the connection, but said nothing of use."""


async def ask_health(check: CheckDefinition, tls: ssl.SSLContext | None) -> Outcome:
    """Calls grpc.health.v1.Health/Check."""
    headers = {
        ":method": "POST",
        ":scheme": "https" if tls else "http",
        ":path": "/grpc.health.v1.Health/Check",
        ":authority": (tls and check.tls_server_name) or check.target,
        "content-type": "application/grpc",
        "te": "trailers",
    }
    connection = H2Connection()
    connection.initiate_connection()
    connection.send_headers(_STREAM, list(headers.items()))
    request = HealthCheckRequest(service=check.grpc_service).SerializeToString()
    connection.send_data(_STREAM, _framed(request), end_stream=True)
    try:
        state = _state(await _exchange(check, tls, connection, events.StreamEnded))
    except _NoAnswer as error:
        return "critical", str(error)
    name = _STATE_NAMES.get(state, f"unknown status {state}")
    return "passing" if state == HealthCheckResponse.SERVING else "critical", name


async def ping(check: CheckDefinition, tls: ssl.SSLContext | None) -> Outcome:
    connection = H2Connection()
    connection.initiate_connection()
    connection.ping(b"trimtab?")
    try:
        await _exchange(check, tls, connection, events.PingAckReceived)
    except _NoAnswer as error:
        return "critical", str(error)
    return "passing", "Success"


async def _exchange(
    check: CheckDefinition, tls: ssl.SSLContext | None, connection: H2Connection, last: type[events.Event]
) -> list[events.Event]:
    """Sends what `connection` holds, and listens until `last`."""
    name = (check.tls_server_name or None) if tls else None
    hint = "" if tls else f"; if the service speaks TLS, set {'GRPCUseTLS' if check.type == 'grpc' else 'H2PingUseTLS'}"
    reader, writer = await asyncio.open_connection(*split_address(check.target), ssl=tls, server_hostname=name)
    heard: list[events.Event] = []
    room = MOST_ANSWER_BYTES
    with closing(writer), suppress(ConnectionError):
        writer.write(connection.data_to_send())
        while data := await reader.read(room):
            try:
                heard += (news := connection.receive_data(data))
            except ProtocolError:
                raise _NoAnswer(f"the answer is not HTTP/2{hint}") from None
            if any(isinstance(event, last) for event in news):
                return heard
            if any(isinstance(event, events.StreamReset) for event in news):
                raise _NoAnswer("the service broke off the call")
            if not (room := room - len(data)):
                raise _NoAnswer(f"the answer is longer than {MOST_ANSWER_BYTES // 1024} KiB")
            writer.write(connection.data_to_send())
    raise _NoAnswer(f"the connection ended with no answer{hint}")


def _framed(message: bytes) -> bytes:
    """gRPC's prefix is a flag for compression, which is off, and the length."""
    return len(message).to_bytes(_PREFIX_BYTES) + message


def _state(heard: list[events.Event]) -> int:
    blocks = (each.headers for each in heard if isinstance(each, events.ResponseReceived | events.TrailersReceived))
    headers = {key: value.decode(errors="replace") for block in blocks for key, value in block}
    if (code := headers.get(b"grpc-status")) is None:
        raise _NoAnswer(f"the answer is not gRPC (HTTP status {headers.get(b':status')})")
    if code != "0":
        raise _NoAnswer(
            f"{_CALL_ERRORS.get(code, CallStatus.UNKNOWN.name)}\n{unquote(headers.get(b'grpc-message', ''))}".rstrip()
        )
    body = b"".join(each.data for each in heard if isinstance(each, events.DataReceived))
    if body == _framed(message := body[_PREFIX_BYTES:]):
        with suppress(DecodeError):
            return HealthCheckResponse.FromString(message).status
    raise _NoAnswer("the answer is no gRPC health status")
