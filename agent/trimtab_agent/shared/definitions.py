"""Reads Consul's service and check definitions, whether they come in a request or in a file."""

import re
from urllib.parse import urlsplit

import msgspec

from trimtab_agent.shared.addresses import split_address
from trimtab_agent.shared.credentials import bare_secret, proof_of
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.service_addresses import read_address, read_locality, read_ports, read_tagged_addresses
from trimtab_agent.shared.services import (
    LIVENESS_CHECK,
    MAX_CHECK_ID,
    MAX_CHECKS_PER_SERVICE,
    STATUSES,
    Service,
    Status,
    is_maintenance,
)
from trimtab_agent.shared.text import MAX_NAME, MAX_OUTPUT_BYTES, clip_output, is_one_line, quoted
from trimtab_agent.shared.unsupported import NOT_SUPPORTED

MAX_TAGS = 256
SHORTEST_INTERVAL = 1.0
_META_KEY = re.compile(r"[A-Za-z0-9_-]{1,128}")
_HTTP_WORD = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
MAX_THRESHOLD = 1_000_000
_TENANCY = {"Namespace": "default", "Partition": "default"}
_UNSUPPORTED_IN_SERVICE = ("Kind", "Proxy", *_TENANCY)
# Kinds of check that a script replaces, with the script.
_AS_A_SCRIPT = {
    "Script": '["/bin/sh", "-c", "..."]',
    "DockerContainerID": '["/bin/sh", "-c", "docker exec CONTAINER COMMAND || exit 2"]',
    "OSService": '["systemctl", "is-active", "UNIT"]',
}
_TARGET_FIELDS = {"http": "HTTP", "tcp": "TCP", "udp": "UDP", "grpc": "GRPC", "h2ping": "H2PING"}
_ONE_KIND = "or HTTP, TCP, UDP, GRPC, H2PING, Args, AliasService or AliasNode is required, and only one kind of them"


class CheckDefinition(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    type: str  # ttl, http, tcp, udp, grpc, h2ping, script, alias or maintenance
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
    use_tls: bool = False  # for tcp, grpc and h2ping
    grpc_service: str = ""  # empty for the whole server
    alias_node: str = ""
    alias_service: str = ""  # an ID
    reader: str = ""  # the proof of the token with which an alias reads its target, if not its owner's
    success_before_passing: int = 1
    failures_before_warning: int = 1
    failures_before_critical: int = 1
    output_max_size: int = MAX_OUTPUT_BYTES


class Registration(msgspec.Struct, frozen=True):
    service: Service
    checks: tuple[CheckDefinition, ...] = ()


def describe_service(fields: Fields, name: str, weights: Fields) -> Service:
    """The fields that a service has both on an agent and in the catalog."""
    port, ports = read_ports(fields)
    service = Service(
        id=fields.name("ID") or name,
        name=name,
        address=read_address(fields),
        port=port,
        tags=fields.texts("Tags", MAX_TAGS, 1024),
        meta=_meta(fields),
        weights=_weights(weights),
        enable_tag_override=fields.flag("EnableTagOverride"),
        tagged_addresses=read_tagged_addresses(fields),
        ports=ports,
        socket_path=fields.name("SocketPath", MAX_OUTPUT_BYTES),
        locality=read_locality(fields),
    )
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
        check = _read_check(block, _check_id(block, default_id), title, service.id, allow_scripts)
        if checks.setdefault(check.id, check) is not check:
            raise block.error("CheckID", f"{quoted(check.id)} is used twice")
    fields.allow_defaults({"Kind": "typical", **_TENANCY})
    fields.finish(unsupported=_UNSUPPORTED_IN_SERVICE)
    return Registration(service, tuple(checks.values()))


def read_check(fields: Fields, *, allow_scripts: bool, needs_name: bool = True) -> CheckDefinition:
    """A check by itself: the host's, or with ServiceID one more for a service. In a file its ID is name enough."""
    name = ("" if needs_name else fields.name("Name") or fields.name("ID") or fields.name("CheckID")) or _name(fields)
    for key in ("CreateIndex", "ModifyIndex"):  # Ansible sends back what it has read
        fields.whole(key, 0, 2**63)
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
    ttl, interval, args = fields.seconds("TTL"), fields.seconds("Interval"), _args(fields)
    targets = {kind: fields.name(key, 4096 if kind == "http" else MAX_NAME) for kind, key in _TARGET_FIELDS.items()}
    node, service, token = fields.name("AliasNode"), fields.name("AliasService"), bare_secret(fields.text("Token"))
    kinds = [kind for kind, given in {"ttl": ttl, **targets, "script": args, "alias": node or service}.items() if given]
    kind = kinds[0] if kinds else ""
    is_probed, initial, thresholds = kind not in ("ttl", "alias"), read_status(fields, "critical"), _thresholds(fields)
    target, grpc_service = _split_target(kind, targets.get(kind, ""))
    check = CheckDefinition(
        id=check_id,
        name=name,
        type=kind,
        service_id=service_id,
        notes=clip_output(fields.text("Notes")),
        initial="critical" if kind == "alias" else initial,
        ttl=ttl,
        interval=max(interval, SHORTEST_INTERVAL) if is_probed else 0,
        timeout=fields.seconds("Timeout"),
        deregister_after=fields.seconds("DeregisterCriticalServiceAfter"),
        target=target,
        args=args,
        method=fields.name("Method"),
        headers=tuple((key, value) for key, values in fields.mapping("Header", 64, 4096).items() for value in values),
        body=fields.text("Body", 65536),
        tls_skip_verify=fields.flag("TLSSkipVerify"),
        tls_server_name=fields.name("TLSServerName"),
        disable_redirects=fields.flag("DisableRedirects"),
        use_tls=_uses_tls(fields, kind),
        grpc_service=grpc_service,
        alias_node=node,
        alias_service=service,
        reader=proof_of(token) if token and kind == "alias" else "",  # no other check needs a right beyond its owner's
        success_before_passing=thresholds[0] if is_probed else 1,
        failures_before_warning=thresholds[1] if is_probed else 1,
        failures_before_critical=thresholds[2] if is_probed else 1,
        output_max_size=min(fields.whole("OutputMaxSize", 0, 2**31) or MAX_OUTPUT_BYTES, MAX_OUTPUT_BYTES),
    )
    fields.allow_defaults(_TENANCY)
    fields.finish(unsupported=_TENANCY, ignored=["Shell"])  # Consul too uses Shell only in a container
    if len(kinds) != 1:
        raise fields.error("TTL", _ONE_KIND)
    if kind == "script" and not allow_scripts:
        raise fields.error("Args", "asks for a script check, but this agent runs without --enable-script-checks")
    if interval and ttl:
        raise fields.error("Interval", "cannot be used with TTL")
    if is_probed and not interval:
        raise fields.error("Interval", f"is required for a {kind} check")
    _validate_target(fields, check)
    return check


def _thresholds(fields: Fields) -> tuple[int, int, int]:
    """Successes before passing, and failures before warning and before critical. A 0 asks for the default."""
    passing = fields.whole("SuccessBeforePassing", 0, MAX_THRESHOLD) or 1
    critical = fields.whole("FailuresBeforeCritical", 0, MAX_THRESHOLD) or 1
    warning = fields.whole("FailuresBeforeWarning", 0, MAX_THRESHOLD) or critical
    if warning > critical:
        raise fields.error("FailuresBeforeWarning", "can't be higher than FailuresBeforeCritical")
    return passing, warning, critical


def _uses_tls(fields: Fields, kind: str) -> bool:
    flags = {"tcp": fields.flag("TCPUseTLS"), "grpc": fields.flag("GRPCUseTLS"), "h2ping": fields.flag("H2PingUseTLS")}
    return flags.get(kind, False) or (kind == "h2ping" and not fields.has("H2PingUseTLS"))


def _split_target(kind: str, text: str) -> tuple[str, str]:
    """What is probed, and for gRPC the service that is asked about."""
    if kind == "http":
        return text, ""
    address, _, service = text.partition("/") if kind == "grpc" else (text, "", "")
    has_no_host = address.startswith(":") and address.count(":") == 1  # to Go, that is this one
    return f"127.0.0.1{address}" if has_no_host else address, service


def _args(fields: Fields) -> tuple[str, ...]:
    for key, script in _AS_A_SCRIPT.items():
        if fields.text(key):
            raise fields.error(key, f"{NOT_SUPPORTED}; give args, such as {script}")
    args, same = fields.texts("Args", 256, 4096), fields.texts("ScriptArgs", 256, 4096)
    if args and same and args != same:
        raise fields.error("ScriptArgs", "differs from Args; keep one")
    return args or same


def _validate_target(fields: Fields, check: CheckDefinition) -> None:
    if check.type in _TARGET_FIELDS and check.type != "http":
        try:
            split_address(check.target)
        except ValueError:
            form = "HOST:PORT or HOST:PORT/SERVICE" if check.type == "grpc" else "HOST:PORT"
            raise fields.error(_TARGET_FIELDS[check.type], f"must be {form}, with a port up to 65535") from None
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
