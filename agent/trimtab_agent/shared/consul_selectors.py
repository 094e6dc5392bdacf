"""What a `filter` may select in each of Consul's shapes."""

from trimtab_agent.shared.filters import ANY_KEY, Schema

_TEXT_MAP: Schema = {ANY_KEY: str}
_NODE: dict[str, Schema] = {"ID": str, "Node": str, "Address": str, "Datacenter": str, "TaggedAddresses": _TEXT_MAP}
_SERVICE: dict[str, Schema] = {
    "ID": str,
    "Tags": [str],
    "Meta": _TEXT_MAP,
    "Port": int,
    "Address": str,
    "TaggedAddresses": {ANY_KEY: {"Address": str, "Port": int}},
    "Ports": [{"Name": str, "Port": int, "Default": bool}],
    "SocketPath": str,
    "Weights": {"Passing": int, "Warning": int},
    "EnableTagOverride": bool,
    # Always blank here, but clients use them to leave out mesh proxies.
    "Kind": str,
    "Connect": {"Native": bool},
    "Proxy": {"DestinationServiceName": str, "DestinationServiceID": str},
}

NODE: Schema = {**_NODE, "Meta": _TEXT_MAP}
SERVICE: Schema = {**_SERVICE, "Service": str}
FLAT_SERVICE: Schema = {
    **_NODE,
    "NodeMeta": _TEXT_MAP,
    "ServiceName": str,
    **{f"Service{name}": schema for name, schema in _SERVICE.items()},
}
CHECK: Schema = {
    **dict.fromkeys(("Node", "CheckID", "Name", "Status", "Notes", "Output", "ServiceID", "ServiceName", "Type"), str),
    "ServiceTags": [str],
}
HEALTH_ENTRY: Schema = {"Node": NODE, "Service": SERVICE, "Checks": [CHECK]}
MEMBER: Schema = {"Name": str, "Addr": str, "Port": int, "Tags": _TEXT_MAP, "Status": int}
