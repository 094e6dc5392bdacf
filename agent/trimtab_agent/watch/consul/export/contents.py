from collections import defaultdict
from dataclasses import dataclass, field

from trimtab_agent.shared.consul_import import Item, Kind, Leftover


@dataclass
class Contents:
    """One datacenter of a Consul. It holds secrets, and stays in memory."""

    datacenter: str
    items: defaultdict[Kind, list[Item]] = field(default_factory=lambda: defaultdict(list), repr=False)
    skipped: set[tuple[Kind, str]] = field(default_factory=set)  # Consul has these, so they have not gone
    leftovers: list[Leftover] = field(default_factory=list)  # the move can be done without these
    obstacles: list[Leftover] = field(default_factory=list)  # these would fail a client that moves

    def add(self, kind: Kind, item: Item) -> None:
        self.items[kind].append(item)

    def skip(self, kind: Kind, id: str, obstacle: Leftover) -> None:
        self.skipped.add((kind, id))
        self.obstacles.append(obstacle)
