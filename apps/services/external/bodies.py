"""Reads the bodies of catalog/register and catalog/deregister. Consul's own answers can be sent back as they are."""

import re
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings

from trimtab_agent.shared import definitions
from trimtab_agent.shared.datacenter import refuse_another
from trimtab_agent.shared.durations import format_duration
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.services import LIVENESS_CHECK, MAX_CHECK_ID, Check, Service
from trimtab_agent.shared.text import HOST_NAME, HOST_NAME_RULE, clip_output, is_one_line, quoted
from trimtab_agent.shared.tree import Table

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_TENANCY = {"Namespace": "default", "Partition": "default"}
_ELSEWHERE = (*_TENANCY, "PeerName", "Locality", "WriteRequest")
_INDEXES = ("CreateIndex", "ModifyIndex")
# By the field of a definition that makes a check of that type.
_TYPES = {"GRPC": "grpc", "HTTP": "http", "TCP": "tcp", "UDP": "udp", "H2PING": "h2ping"}
_TEXTS = (*_TYPES, "OSService", "Method", "TLSServerName")
_FLAGS = ("TLSSkipVerify", "DisableRedirects", "TCPUseTLS", "GRPCUseTLS", "H2PingUseTLS")
_DURATIONS = ("Interval", "Timeout", "DeregisterCriticalServiceAfter", "TTL")


@dataclass(frozen=True)
class RegisteredCheck:
    result: Check
    service_id: str = ""  # empty for the node's own
    definition: dict[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Registration:
    node: str
    address: str = ""
    node_id: str = ""
    tagged_addresses: dict[str, str] = field(default_factory=dict)
    meta: dict[str, str] = field(default_factory=dict)
    skip_node_update: bool = False  # the four above count only for a new node
    service: Service | None = None
    checks: tuple[RegisteredCheck, ...] = ()


@dataclass(frozen=True)
class Deregistration:
    """Of the service if one is named, else of the check, else of the whole node."""

    node: str
    service_id: str = ""
    check_id: str = ""


def read_registration(fields: Fields) -> Registration:
    node, service = _node(fields), fields.table("Service")
    blocks = [block for key in ("Checks", "Check") for block in fields.tables(key) if not block.is_blank()]
    registration = Registration(
        node,
        address=fields.name("Address"),
        node_id=fields.name("ID").lower(),
        tagged_addresses=_texts(fields, "TaggedAddresses", 256),
        meta=_texts(fields, "NodeMeta", 512),
        skip_node_update=fields.flag("SkipNodeUpdate"),
        service=None if service.is_blank() else _service(service),
        checks=tuple({check.result.id: check for check in (_check(block, node) for block in blocks)}.values()),
    )
    if not re.fullmatch(HOST_NAME, node):
        raise fields.error("Node", f"must be {HOST_NAME_RULE}")
    if registration.node_id and not _UUID.fullmatch(registration.node_id):
        raise fields.error("ID", "must be a UUID, or be left out")
    if not (registration.address or registration.skip_node_update):
        raise fields.error("Address", "is required, unless SkipNodeUpdate is set")
    if " " in registration.address:
        raise fields.error("Address", "must be an IP address or a name")
    _finish(fields, ignored=_INDEXES)
    return registration


def read_deregistration(fields: Fields) -> Deregistration:
    named = Deregistration(_node(fields), fields.name("ServiceID"), fields.name("CheckID", MAX_CHECK_ID))
    _finish(fields, ignored=("Address",))
    return named


def _node(fields: Fields) -> str:
    refuse_another(fields.text("Datacenter"), settings.DATACENTER)
    if not (name := fields.name("Node")):
        raise fields.error("Node", "is required")
    return name


def _finish(fields: Fields, unsupported: tuple[str, ...] = (), ignored: tuple[str, ...] = ()) -> None:
    fields.allow_defaults(_TENANCY)
    fields.finish((*_ELSEWHERE, *unsupported), ignored)


def _texts(fields: Fields, key: str, longest: int) -> dict[str, str]:
    given = fields.mapping(key, 64, longest)
    for name, values in given.items():
        if len(values) != 1 or not name or not is_one_line(name):
            raise fields.error(key, f"key {quoted(name)} must be one line of text, and have one value")
    return {name: values[0] for name, values in given.items()}


def _service(fields: Fields) -> Service:
    if not (name := fields.name("Service")).strip():
        raise fields.error("Service", "is required: it is the service's name")
    weights = fields.table("Weights")  # Go's client sends zeros for none
    service = definitions.describe_service(fields, name, Fields(Table()) if weights.is_blank() else weights)
    fields.allow_defaults({"Kind": "typical"})
    _finish(fields, ("Kind", "Proxy"), (*_INDEXES, "ContentHash", "Datacenter"))
    return service


def _check(fields: Fields, node: str) -> RegisteredCheck:
    name, definition = fields.name("Name", MAX_CHECK_ID), _definition(fields.table("Definition"))
    if not (check_id := fields.name("CheckID", MAX_CHECK_ID) or name):
        raise fields.error("CheckID", "or Name is required")
    if check_id == LIVENESS_CHECK:
        raise fields.error("CheckID", f"{quoted(check_id)} says that an agent is alive, and this node has none")
    if fields.name("Node").lower() not in ("", node.lower()):
        raise fields.error("Node", f"must be the node that is registered, {quoted(node)}")
    if not re.fullmatch("[a-z0-9]{0,16}", kind := fields.text("Type") or _type_of(definition)):
        raise fields.error("Type", "must be one short word in lower case, such as http")
    output, notes = clip_output(fields.raw_text("Output")), clip_output(fields.text("Notes"))
    result = Check(check_id, name, kind, definitions.read_status(fields, "critical"), output, notes)
    service_id = fields.name("ServiceID")
    _finish(fields, ignored=(*_INDEXES, "ServiceName", "ServiceTags", "Interval", "Timeout", "ExposedPort"))
    return RegisteredCheck(result, service_id, definition)


def _definition(fields: Fields) -> dict[str, Any]:
    """For whoever runs the check, such as consul-esm. Terraform compares it, so it reads back as from Consul."""
    given: dict[str, Any] = {key: fields.name(key, 4096) for key in _TEXTS} | {key: fields.flag(key) for key in _FLAGS}
    given |= {key: format_duration(seconds) for key in _DURATIONS if (seconds := fields.seconds(key))}
    given |= {"Header": fields.mapping("Header", 64, 4096), "Body": fields.text("Body", 65536)}
    fields.finish(
        unsupported=("ScriptArgs", "DockerContainerID", "Shell", "AliasNode", "AliasService", "SessionName"),
        ignored=("OutputMaxSize", *(f"{key}Duration" for key in _DURATIONS)),
    )
    return {key: value for key, value in given.items() if value}


def _type_of(definition: dict[str, Any]) -> str:
    probes = (kind for key, kind in _TYPES.items() if key in definition and "Interval" in definition)
    return next(probes, "ttl" if "TTL" in definition else "")
