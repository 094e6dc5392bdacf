from collections import defaultdict
from dataclasses import dataclass, field

from trimtab_agent.shared.consul_import import Item, Kind, Leftover


@dataclass
class Contents:
    """One datacenter of a Consul. It holds secrets, and stays in memory."""

    datacenter: str
    items: defaultdict[Kind, list[Item]] = field(default_factory=lambda: defaultdict(list), repr=False)
    skipped: set[tuple[Kind, str]] = field(default_factory=set)  # Consul has these, so they have not gone
    leftovers: list[Leftover] = field(default_factory=list)

    def add(self, kind: Kind, item: Item) -> None:
        self.items[kind].append(item)

    def skip(self, kind: Kind, id: str, leftover: Leftover) -> None:
        self.skipped.add((kind, id))
        self.leftovers.append(leftover)
