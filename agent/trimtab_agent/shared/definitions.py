"""Reads Consul's service and check definitions, whether they come in a request or in a file."""

import re
from urllib.parse import urlsplit

import msgspec

from trimtab_agent.shared.addresses import is_wildcard, split_address
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.services import (
    LIVENESS_CHECK,
    MAX_CHECK_ID,
    MAX_CHECKS_PER_SERVICE,
    STATUSES,
    Service,
    Status,
    is_maintenance,
)
from trimtab_agent.shared.text import MAX_OUTPUT_BYTES, clip_output, is_one_line, quoted
from trimtab_agent.shared.unsupported import NOT_SUPPORTED

MAX_TAGS = 256
SHORTEST_INTERVAL = 1.0
_META_KEY = re.compile(r"[A-Za-z0-9_-]{1,128}")
_HTTP_WORD = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_UNSUPPORTED_IN_SERVICE = (
    *("Kind", "Proxy", "Namespace", "Partition", "Locality", "SocketPath", "TaggedAddresses", "Ports"),
)
_UNSUPPORTED_IN_CHECK = (
    *("GRPC", "GRPCUseTLS", "H2PING", "H2PingUseTLS", "UDP", "TCPUseTLS", "OSService", "AliasNode", "AliasService"),
    *("DockerContainerID", "Shell", "Namespace", "Partition", "OutputMaxSize"),
    *("SuccessBeforePassing", "FailuresBeforeWarning", "FailuresBeforeCritical"),
)
_TENANCY = {"Namespace": "default", "Partition": "default"}
_SERVICE_DEFAULTS = {"Kind": "typical", **_TENANCY}
_CHECK_DEFAULTS: dict[str, str | int] = {
    **dict.fromkeys(("SuccessBeforePassing", "FailuresBeforeWarning", "FailuresBeforeCritical"), 1),
    "OutputMaxSize": MAX_OUTPUT_BYTES,
    **_TENANCY,
}


class CheckDefinition(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    type: str  # ttl, http, tcp, script or maintenance
    service_id: str = ""
    notes: str = ""
    initial: Status = "critical"
    ttl: float = 0
    interval: float = 0
    timeout: float = 0
    deregister_after: float = 0
    target: str = ""  # a URL, or host:port
    args: tuple[str, ...] = ()
    method: str = ""
    headers: tuple[tuple[str, str], ...] = ()
    body: str = ""
    tls_skip_verify: bool = False
    tls_server_name: str = ""
    disable_redirects: bool = False


class Registration(msgspec.Struct, frozen=True):
    service: Service
    checks: tuple[CheckDefinition, ...] = ()


def describe_service(fields: Fields, name: str, weights: Fields) -> Service:
    """The fields that a service has both on an agent and in the catalog."""
    service = Service(
        id=fields.name("ID") or name,
        name=name,
        address=fields.name("Address"),
        port=fields.whole("Port", 0, 65535),
        tags=fields.texts("Tags", MAX_TAGS, 1024),
        meta=_meta(fields),
        weights=_weights(weights),
        enable_tag_override=fields.flag("EnableTagOverride"),
    )
    if is_wildcard(service.address) or " " in service.address:
        raise fields.error("Address", "must be one that others can reach: an IP address or a name, not a wildcard")
    _refuse_mesh(fields)
    return service


def read_service(fields: Fields, *, allow_scripts: bool) -> Registration:
    name = _name(fields)
    service = describe_service(fields, name, fields.table("Weights"))
    blocks = [block for key in ("Check", "Checks") for block in fields.tables(key) if not block.is_blank()]
    if len(blocks) > MAX_CHECKS_PER_SERVICE:
        raise fields.error("Checks", f"has more than {MAX_CHECKS_PER_SERVICE} items")
    checks: dict[str, CheckDefinition] = {}
    for number, block in enumerate(blocks, 1):
        default_id = f"service:{service.id}" + (f":{number}" if len(blocks) > 1 else "")
        title = block.name("Name") or f"Service '{name}' check"
        if block.name("ServiceID") not in ("", service.id):
            raise block.error("ServiceID", "is not the ID of the service around it; remove it, or move the check")
        block.text("Token")  # a check needs no right beyond its service's
        check = _read_check(block, _check_id(block, default_id), title, service.id, allow_scripts)
        if checks.setdefault(check.id, check) is not check:
            raise block.error("CheckID", f"{quoted(check.id)} is used twice")
    fields.allow_defaults(_SERVICE_DEFAULTS)
    fields.finish(unsupported=_UNSUPPORTED_IN_SERVICE)
    return Registration(service, tuple(checks.values()))


def read_check(fields: Fields, *, allow_scripts: bool) -> CheckDefinition:
    """A check by itself: the host's, or with ServiceID one more for a service."""
    name = _name(fields)
    return _read_check(fields, _check_id(fields, name), name, fields.name("ServiceID"), allow_scripts)


def read_status(fields: Fields, default: Status | None = None) -> Status:
    status = fields.text("Status") or default
    for known in STATUSES:
        if status == known:
            return known
    raise fields.error("Status", 'must be "passing", "warning" or "critical"')


def _name(fields: Fields) -> str:
    if not (name := fields.name("Name")).strip():
        raise fields.error("Name", "is required, as a field inside the definition")
    return name


def _refuse_mesh(fields: Fields) -> None:
    """Even an empty block asks for a sidecar or a proxy."""
    connect = fields.table("Connect")
    if connect.flag("Native") or connect.has("SidecarService") or connect.has("Proxy"):
        raise fields.error("Connect", f"{NOT_SUPPORTED}, which has no service mesh; remove it")
    connect.finish()


def _meta(fields: Fields) -> dict[str, str]:
    meta = {}
    for key, values in fields.mapping("Meta", most=64, longest=512).items():
        if not _META_KEY.fullmatch(key) or key.startswith("consul-"):
            rule = "up to 128 letters, digits, dashes and underscores, and not start with consul-"
            raise fields.error("Meta", f"key {quoted(key)} must be {rule}")
        if len(values) != 1:
            raise fields.error("Meta", f"key {quoted(key)} must have one value")
        meta[key] = values[0]
    return meta


def _weights(fields: Fields) -> tuple[int, int]:
    weights = fields.whole("Passing", 1, 65535, default=1), fields.whole("Warning", 0, 65535, default=1)
    fields.finish()
    return weights


def _check_id(fields: Fields, default: str) -> str:
    given = [fields.name(key, MAX_CHECK_ID) for key in ("CheckID", "ID")]
    if all(given) and given[0] != given[1]:
        raise fields.error("CheckID", "differs from ID; keep one")
    check_id = given[0] or given[1] or default
    if check_id == LIVENESS_CHECK or is_maintenance(check_id):
        raise fields.error("CheckID", f"{quoted(check_id)} is reserved")
    return check_id


def _read_check(fields: Fields, check_id: str, name: str, service_id: str, allow_scripts: bool) -> CheckDefinition:
    ttl, url, tcp = fields.seconds("TTL"), fields.name("HTTP", 4096), fields.name("TCP")
    if tcp.startswith(":") and tcp.count(":") == 1:  # to Go, no host is this one
        tcp = f"127.0.0.1{tcp}"
    args = _args(fields)
    types = [kind for kind, given in (("ttl", ttl), ("http", url), ("tcp", tcp), ("script", args)) if given]
    interval = fields.seconds("Interval")
    check = CheckDefinition(
        id=check_id,
        name=name,
        type=types[0] if types else "",
        service_id=service_id,
        notes=clip_output(fields.text("Notes")),
        initial=read_status(fields, default="critical"),
        ttl=ttl,
        interval=max(interval, SHORTEST_INTERVAL) if interval else 0,
        timeout=fields.seconds("Timeout"),
        deregister_after=fields.seconds("DeregisterCriticalServiceAfter"),
        target=url or tcp,
        args=args,
        method=fields.name("Method"),
        headers=tuple((key, value) for key, values in fields.mapping("Header", 64, 4096).items() for value in values),
        body=fields.text("Body", 65536),
        tls_skip_verify=fields.flag("TLSSkipVerify"),
        tls_server_name=fields.name("TLSServerName"),
        disable_redirects=fields.flag("DisableRedirects"),
    )
    fields.allow_defaults(_CHECK_DEFAULTS)
    fields.finish(unsupported=_UNSUPPORTED_IN_CHECK)
    if len(types) != 1:
        raise fields.error("TTL", "or HTTP or TCP or Args is required, and only one of them")
    if check.type == "script" and not allow_scripts:
        raise fields.error("Args", "asks for a script check, but this agent runs without --enable-script-checks")
    if bool(interval) == bool(ttl):
        raise fields.error("Interval", "cannot be used with TTL" if ttl else f"is required for a {check.type} check")
    _validate_target(fields, check)
    return check


def _args(fields: Fields) -> tuple[str, ...]:
    if fields.text("Script"):
        raise fields.error("Script", f'{NOT_SUPPORTED}; give args, such as ["/bin/sh", "-c", "..."]')
    args, same = fields.texts("Args", 256, 4096), fields.texts("ScriptArgs", 256, 4096)
    if args and same and args != same:
        raise fields.error("ScriptArgs", "differs from Args; keep one")
    return args or same


def _validate_target(fields: Fields, check: CheckDefinition) -> None:
    if check.type == "tcp":
        try:
            split_address(check.target)
        except ValueError:
            raise fields.error("TCP", "must be HOST:PORT, with a port up to 65535") from None
    if check.type == "http" and not _is_http_url(check.target):
        raise fields.error("HTTP", "must be an http:// or https:// URL, with a port up to 65535")
    if check.method and not _HTTP_WORD.fullmatch(check.method):
        raise fields.error("Method", "must be one word, such as GET")
    if not all(_HTTP_WORD.fullmatch(key) and is_one_line(value) for key, value in check.headers):
        raise fields.error("Header", "must have one-word names and one-line values")


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
