from trimtab_agent.shared.addresses import join_address
from trimtab_agent.shared.services import Service


def endpoint(address: str, port: int) -> str:
    return join_address(address, port) if port else address


def other_endpoints(service: Service, node_address: str) -> list[str]:
    """Its named ports, tagged addresses and socket, for people."""
    ports = [(each.name, service.address or node_address, each.port) for each in service.ports]
    tagged = [(tag, *each) for tag, each in sorted(service.tagged_addresses.items())]
    socket = [f"socket={service.socket_path}"] if service.socket_path else []
    return [f"{name}={endpoint(address, port)}" for name, address, port in ports + tagged] + socket
