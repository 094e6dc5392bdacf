"""Orders the hosts that pass the filters.

Every scale is fixed, not stretched over the candidates: one host's score never depends on another's, and a small
difference stays small.
"""

import numpy as np

from apps.hypervisors.scheduler.decision import Caution
from apps.hypervisors.scheduler.inputs import Request
from apps.hypervisors.scheduler.settings import Settings, Strategy
from apps.hypervisors.scheduler.snapshot import Mask, Numbers, Snapshot

WEIGHERS = ("cpu", "memory", "disk", "busy", "penalty", "preference")
_RESOURCES, _BUSY, _PENALTY, _PREFERENCE = slice(0, 3), 3, 4, 5


def weigh(snapshot: Snapshot, request: Request, share_left: Numbers, settings: Settings) -> Numbers:
    """A row for each of WEIGHERS, and a column for each host."""
    scores = np.zeros((len(WEIGHERS), len(snapshot.hosts)))
    if settings.strategy == Strategy.PACK:
        scores[_RESOURCES] = 1 - share_left  # and no busy weigher, which would scatter a burst
    else:
        scores[_RESOURCES] = share_left
        # Cubed, because a build or two says little and a pile of them may be a host that has stopped finishing any.
        pile = _in_flight(snapshot, request) ** 3
        scores[_BUSY] -= pile / (pile + settings.busy_builds**3) * settings.busy_weight
    for name, penalty in request.advice.penalties.items():
        if name in snapshot.rows:
            scores[_PENALTY, snapshot.rows[name]] -= min(max(penalty, 0.0), 1.0) * settings.penalty_weight
    if request.preferred:
        scores[_PREFERENCE] = snapshot.named(request.preferred) * settings.preference_weight
    return scores


def find_cautions(snapshot: Snapshot, request: Request, settings: Settings) -> dict[Caution, Mask]:
    """The gravest first."""
    advice, cautions = request.advice, {}
    if advice.held:
        cautions[Caution.HELD] = snapshot.named(advice.held)
    if advice.probation:
        at_cap = _in_flight(snapshot, request) >= settings.probation_builds
        cautions[Caution.AT_BUILD_CAP] = snapshot.named(advice.probation) & at_cap
    if advice.marked:
        cautions[Caution.PAIR_MARK] = snapshot.named(advice.marked)
    if advice.proven:
        cautions[Caution.UNPROVEN] = ~snapshot.named(advice.proven)
    return cautions


def _in_flight(snapshot: Snapshot, request: Request) -> Numbers:
    building = snapshot.building.copy()
    for name, count in request.advice.repeat_stalls.items():
        if (row := snapshot.rows.get(name)) is not None:
            building[row] = max(building[row] - count, 0)
    return building
