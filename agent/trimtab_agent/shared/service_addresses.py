"""Reads where a service listens: its address and port, its tagged addresses, its named ports, and its locality."""

from trimtab_agent.shared.addresses import is_wildcard
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.services import Locality, NamedPort, TaggedAddress
from trimtab_agent.shared.text import MAX_NAME, is_one_line, is_storable, quoted

MAX_TAGGED_ADDRESSES = MAX_PORTS = 64
_NO_BLOCK = 'must be a block with an address and a port, such as wan { address = "198.51.100.7", port = 443 }'


def read_address(fields: Fields) -> str:
    address = fields.name("Address")
    if is_wildcard(address) or " " in address:
        raise fields.error("Address", "must be one that others can reach: an IP address or a name, not a wildcard")
    return address


def read_tagged_addresses(fields: Fields) -> dict[str, TaggedAddress]:
    addresses: dict[str, TaggedAddress] = {}
    for table in fields.tables("TaggedAddresses"):
        for tag, block in table.named_tables(if_text=_NO_BLOCK):
            if not (0 < len(tag) <= MAX_NAME and is_one_line(tag) and is_storable(tag)):
                raise fields.error("TaggedAddresses", f"has the tag {quoted(tag)}, which is not a usable name")
            if tag in addresses:
                raise table.error(tag, "is given twice; keep one")
            if len(addresses) == MAX_TAGGED_ADDRESSES:
                raise fields.error("TaggedAddresses", f"has more than {MAX_TAGGED_ADDRESSES} keys")
            addresses[tag] = TaggedAddress(read_address(block), block.whole("Port", 0, 65535))
            block.finish()
    return addresses


def read_locality(fields: Fields) -> Locality | None:
    block = fields.table("Locality")
    locality = Locality(block.name("Region"), block.name("Zone"))
    block.finish()
    return locality if any(locality) else None


def read_ports(fields: Fields) -> tuple[int, tuple[NamedPort, ...]]:
    """The service's port and its named ones. Both may be given if they agree, as they do in what a read returns."""
    port, blocks = fields.whole("Port", 0, 65535), fields.tables("Ports")
    if not blocks:
        return port, ()
    if len(blocks) > MAX_PORTS:
        raise fields.error("Ports", f"has more than {MAX_PORTS} items")
    ports: dict[str, NamedPort] = {}
    for block in blocks:
        named = NamedPort(block.name("Name"), block.whole("Port", 1, 65535), block.flag("Default"))
        block.finish()
        if not named.name.strip() or not named.port:
            raise block.error("Port" if named.name.strip() else "Name", "is required")
        if ports.setdefault(named.name, named) is not named:
            raise block.error("Name", f"{quoted(named.name)} is used twice")
    defaults = [named.port for named in ports.values() if named.default]
    if len(defaults) != 1:
        raise fields.error("Ports", "must have exactly one with default = true")
    if port not in (0, defaults[0]):
        raise fields.error("Port", "differs from the default one of Ports; remove it")
    return defaults[0], tuple(ports.values())
