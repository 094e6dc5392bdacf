"""From a snapshot and a request to an explained decision."""

import numpy as np
from msgspec.structs import astuple

from apps.hypervisors.scheduler.decision import Candidate, Decision, HostAnswer, Objection, Rejection
from apps.hypervisors.scheduler.filters import Check, run_filters
from apps.hypervisors.scheduler.inputs import Request
from apps.hypervisors.scheduler.settings import Settings
from apps.hypervisors.scheduler.snapshot import Mask, Snapshot
from apps.hypervisors.scheduler.weighers import WEIGHERS, find_cautions, weigh

RUNNERS_UP = 3
REJECTED_SHOWN = 5  # for each rule, so that a stored decision stays small in a large fleet
_ROUNDING = 1e-6  # 100 * 1.15 is 114.99999999999999


def place(snapshot: Snapshot, request: Request, settings: Settings) -> Decision:
    ranking = _Ranking(snapshot, request, settings)
    best = [ranking.candidate(row) for row in ranking.order[: 1 + RUNNERS_UP]]
    return Decision(best[0] if best else None, tuple(best[1:]), tuple(ranking.rejected), len(ranking.order))


def why_not(snapshot: Snapshot, request: Request, settings: Settings, host: str) -> HostAnswer:
    """Raises KeyError if the snapshot has no such host."""
    row = snapshot.rows[host]
    ranking = _Ranking(snapshot, request, settings)
    winner = ranking.candidate(ranking.order[0]) if ranking.order else None
    failed = tuple(Objection(c.rule, c.needed, c.available(row)) for c in ranking.checks if c.failing[row])
    if failed:
        return HostAnswer(host, failed, None, None, winner)
    return HostAnswer(host, (), ranking.order.index(row) + 1, ranking.candidate(row), winner)


class _Ranking:
    def __init__(self, snapshot: Snapshot, request: Request, settings: Settings) -> None:
        self._hosts = snapshot.hosts
        ratios = np.array((settings.cpu_ratio, settings.memory_ratio, settings.disk_ratio))[:, None]
        need = np.array(astuple(request.size), dtype=float)[:, None]
        limit = np.floor(snapshot.capacity * ratios + _ROUNDING)
        free = np.maximum(limit - snapshot.used, 0.0)

        self.checks = list(run_filters(snapshot, request, need, free))
        self.rejected: list[Rejection] = []
        out = np.zeros(len(self._hosts), dtype=bool)
        for check in self.checks:
            self._reject(check, check.failing & ~out)
            out |= check.failing

        self._scores = weigh(snapshot, request, (free - need) / np.maximum(limit, 1.0), settings)
        self._totals = np.add.reduce(self._scores)
        self._cautions = find_cautions(snapshot, request, settings)
        # The sort is stable, and its last key counts most.
        order = np.lexsort((-self._totals, *reversed(self._cautions.values()), out))
        self.order: list[int] = order[: len(out) - np.count_nonzero(out)].tolist()

    def candidate(self, row: int) -> Candidate:
        scores = dict(zip(WEIGHERS, self._scores[:, row].tolist(), strict=True))
        cautions = tuple([caution for caution, hosts in self._cautions.items() if hosts[row]])
        return Candidate(self._hosts[row].name, self._totals.item(row), scores, cautions)

    def _reject(self, check: Check, hosts: Mask) -> None:
        rows = hosts.nonzero()[0]
        if not len(rows):
            return
        if check.room is not None:
            rows = rows[np.argsort(-check.room[rows], kind="stable")]
        shown = {self._hosts[row].name: check.available(row) for row in rows[:REJECTED_SHOWN].tolist()}
        self.rejected.append(Rejection(check.rule, check.needed, len(rows), shown))
