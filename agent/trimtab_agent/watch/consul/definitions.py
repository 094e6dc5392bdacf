"""The parts of a service's definition that decide where its traffic goes, in a form that both sides share."""

from trimtab_agent.watch.consul.shapes import Connect, Proxy, Service, Upstream, Weights

_RESERVED = "consul-"  # the servers add meta and addresses under this prefix


def described(service: Service, *, with_tags: bool) -> dict[str, str]:
    ports, weights, place = service.ports or [], service.weights or Weights(), service.locality or {}
    meta = sorted((key, value) for key, value in (service.meta or {}).items() if not key.startswith(_RESERVED))
    addresses = sorted((service.tagged_addresses or {}).items())
    fields = {
        "Name": service.service,
        "Kind": service.kind,
        "Address": service.address,
        # Only the catalog fills it in from the default one of several ports.
        "Port": str(service.port or next((each.port for each in ports if each.default), "")),
        **{f"Port {each.name}": str(each.port) for each in ports},
        "Socket": service.socket_path,
        "Tags": ", ".join(sorted(service.tags or ())) if with_tags else "",
        "Meta": ", ".join(f"{key}={value}" for key, value in meta),
        "Weight": "" if weights == Weights() else f"{weights.passing} passing, {weights.warning} warning",
        "Locality": "/".join(filter(None, (place.get("Region"), place.get("Zone")))),
        "Native mesh support": "on" if (service.connect or Connect()).native else "",
        **_proxy(service.proxy or Proxy()),
        **{f"Address {tag}": f"{at.address}:{at.port}" for tag, at in addresses if not tag.startswith(_RESERVED)},
    }
    return {name: value for name, value in fields.items() if value}


def _proxy(proxy: Proxy) -> dict[str, str]:
    return {
        "Proxy mode": proxy.mode,
        "Proxy destination": proxy.destination_service_name,
        "Proxy destination ID": proxy.destination_service_id,
        "Proxy target": _listener(
            proxy.local_service_address, proxy.local_service_port, proxy.local_service_socket_path
        ),
        "Upstream list": ", ".join(sorted(map(_upstream, proxy.upstreams or ()))),
    }


def _upstream(upstream: Upstream) -> str:
    where = (upstream.destination_namespace, upstream.destination_partition, upstream.destination_peer)
    name = ".".join(filter(None, (upstream.destination_name, *where, upstream.datacenter)))
    listener = _listener(upstream.local_bind_address, upstream.local_bind_port, upstream.local_bind_socket_path)
    return f"{name} at {listener}" if listener else name


def _listener(address: str, port: int, socket: str) -> str:
    return socket or (f"{address}:{port}" if port else address)
