from trimtab_agent.shared.addresses import join_address
from trimtab_agent.shared.services import Service


def endpoint(address: str, port: int) -> str:
    return join_address(address, port) if port else address


def other_endpoints(service: Service, node_address: str) -> list[str]:
    """Its named ports and tagged addresses, for people."""
    ports = [(each.name, service.address or node_address, each.port) for each in service.ports]
    tagged = [(tag, *each) for tag, each in sorted(service.tagged_addresses.items())]
    return [f"{name}={endpoint(address, port)}" for name, address, port in ports + tagged]
