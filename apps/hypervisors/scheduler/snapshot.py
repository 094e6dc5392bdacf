"""The fleet in columns, so that a rule is applied to every host in one step."""

from collections import defaultdict
from collections.abc import Collection, Iterable

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from apps.hypervisors.scheduler.inputs import Host

Mask = NDArray[np.bool_]
Numbers = NDArray[np.float64]


class Snapshot:
    """Ties go to the earlier host. Keep one between decisions, and `put` the hosts that changed."""

    def __init__(self, hosts: Iterable[Host]) -> None:
        self.hosts = list(hosts)
        self.rows = {host.name: row for row, host in enumerate(self.hosts)}
        if len(self.rows) != len(self.hosts):
            raise ValueError("Two hosts have the same name.")
        self.capacity = _by_resource([astuple(host.capacity) for host in self.hosts])
        self.used = _by_resource([astuple(host.used) for host in self.hosts])
        self.building = np.array([host.building for host in self.hosts], dtype=float)
        self.silent = np.array([not host.alive for host in self.hosts], dtype=bool)
        self.maintenance = np.array([host.maintenance for host in self.hosts], dtype=bool)
        self._in_service: dict[str, None] = {}
        self._by_environment: defaultdict[str, set[int]] = defaultdict(set)
        self._by_label: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        self._by_link: defaultdict[str, set[int]] = defaultdict(set)
        for row, host in enumerate(self.hosts):
            self._index(row, host)

    @property
    def in_service(self) -> Collection[str]:
        """The hosts that are alive and not in maintenance."""
        return self._in_service.keys()

    def put(self, host: Host) -> None:
        """Replaces a host that is here already. To add or remove one, build a new snapshot."""
        row = self.rows[host.name]
        old, self.hosts[row] = self.hosts[row], host
        self.used[:, row] = astuple(host.used)
        self.building[row] = host.building
        self.silent[row] = not host.alive
        self.maintenance[row] = host.maintenance
        if host.capacity != old.capacity:
            self.capacity[:, row] = astuple(host.capacity)
        self._by_environment[old.environment].discard(row)
        for label in old.labels.items():
            self._by_label[label].discard(row)
        for link in old.links:
            self._by_link[link].discard(row)
        self._index(row, host)

    def named(self, names: Iterable[str]) -> Mask:
        """Ignores unknown names, because evidence and groups can outlive a host."""
        return self._mask([self.rows[name] for name in names if name in self.rows])

    def in_environment(self, environment: str) -> Mask:
        return self._mask(self._by_environment.get(environment, ()))

    def labelled(self, key: str, value: str) -> Mask:
        return self._mask(self._by_label.get((key, value), ()))

    def linked_to(self, link: str) -> Mask:
        return self._mask(self._by_link.get(link, ()))

    def _mask(self, rows: Collection[int]) -> Mask:
        mask = np.zeros(len(self.hosts), dtype=bool)
        mask[np.fromiter(rows, dtype=np.intp, count=len(rows))] = True
        return mask

    def _index(self, row: int, host: Host) -> None:
        self._by_environment[host.environment].add(row)
        for label in host.labels.items():
            self._by_label[label].add(row)
        for link in host.links:
            self._by_link[link].add(row)
        if host.alive and not host.maintenance:
            self._in_service[host.name] = None
        else:
            self._in_service.pop(host.name, None)


def _by_resource(rows: list[tuple[int, ...]]) -> Numbers:
    return np.ascontiguousarray(np.array(rows, dtype=float).reshape(-1, 3).T)
