"""Judges the agents' liveness from their stored heartbeats, and reports on silence and conflicts."""

import math
import time
from collections import defaultdict

from django.conf import settings
from django.db.models import Exists, F, Max, OuterRef, Q
from django.utils import timezone

from apps.agents import observations
from apps.agents.liveness import Clock, Doubted, Liveness, LivenessState, Onset, judge
from apps.agents.models import HOST_TOPIC, Agent, Contender, Host
from apps.core import clocks
from apps.core.batches import batches
from apps.core.changes import for_each_under_lock, snapshot, touch, writing
from apps.findings.actions import changes_in, store_changes
from apps.findings.models import Finding
from apps.findings.observations import Deliberate, Observation

AGENTS_AT_ONCE = 100
MANY, REST_FOR_MANY = 500, 5.0  # for each so many silent agents, the seconds between reports if none has changed
CONTENDER_PATIENCE = 15  # a contender asks again within 5 s, whatever the heartbeat period


def watch_agents() -> None:
    """It looks without the lock, and commits in batches. What a turn leaves undone, the next one finds again."""
    with snapshot():
        clock = Clock(clocks.listened(), settings.HEARTBEAT_SECONDS)
        judged = _judged(clock)
    moves = [(agent, state) for agent, state in judged if _state_of(agent) != state]
    for batch in batches(moves, AGENTS_AT_ONCE):
        if not _store_states(batch, clock):
            break
    if moves or _reporter.has_rested(len(judged)):
        _reporter.report(clock)
    _judge_contenders(clock)


class _Reporter:
    """Wording thousands of findings takes seconds, which the catalog needs in order to follow that same silence."""

    def __init__(self) -> None:
        self._finished = -math.inf

    def has_rested(self, in_doubt: int) -> bool:
        return time.monotonic() - self._finished >= in_doubt // MANY * REST_FOR_MANY

    def report(self, clock: Clock) -> None:
        self._finished = -math.inf  # one that is cut short is made again at the next look
        with snapshot():
            changes = changes_in("agents", _silences(clock), _how_it_ended)
        store_changes(changes)
        self._finished = time.monotonic()


_reporter = _Reporter()


def _judged(clock: Clock) -> list[tuple[Agent, LivenessState]]:
    """The agents in doubt, with their new states."""
    agents = Agent.objects.own().order_by("pk")
    if not (in_doubt := list(agents.filter(~Q(liveness=Liveness.ALIVE) | Q(heard_in_step__lt=clock.late_before)))):
        return []
    last_return = agents.aggregate(last=Max("returned"))["last"]
    resting = set(Host.objects.in_maintenance().values_list("pk", flat=True))
    doubted = [
        Doubted(_state_of(each), each.heard_in_step, each.said_goodbye or each.host_id in resting) for each in in_doubt
    ]
    return list(zip(in_doubt, judge(doubted, agents.count(), last_return, clock, timezone.now()), strict=True))


@writing()
def _store_states(moves: list[tuple[Agent, LivenessState]], clock: Clock) -> bool:
    """False if another worker has stored some since the look. Both going on would give one silence two onsets."""
    # Heartbeats do not take the write lock. They lock these rows, in the same order.
    stored = Agent.objects.select_for_update(no_key=True).order_by("pk").in_bulk([seen.pk for seen, _ in moves])
    if any(seen.pk not in stored or _state_of(stored[seen.pk]) != _state_of(seen) for seen, _ in moves):
        return False
    alike = defaultdict(list)
    for seen, state in moves:
        has_spoken = stored[seen.pk].heard_in_step != seen.heard_in_step
        if state.liveness == Liveness.ALIVE or not has_spoken:
            alike[seen.liveness, state].append(seen.pk)
            touch(f"{HOST_TOPIC}{seen.host_id}")
    for (was, state), keys in alike.items():
        Agent.objects.filter(pk__in=keys).update(
            liveness=state.liveness,
            silent_since=state.onset.at if state.onset else None,
            silence_began=state.onset.listened if state.onset else 0,
            returned=clock.now if (was, state.liveness) == (Liveness.UNVERIFIED, Liveness.ALIVE) else F("returned"),
        )
    return True


def _silences(clock: Clock) -> list[Observation]:
    silent = Agent.objects.own().exclude(liveness=Liveness.ALIVE).select_related("host__environment")
    return [*(observations.silent(agent, clock.period) for agent in silent), *map(observations.revoked, _locked_out())]


def _locked_out() -> list[Agent]:
    """The last agent of each host that is left without one."""
    revoked = Agent.objects.filter(kind=Agent.Kind.TRIMTAB, revoked_at__isnull=False, host__retired_at=None)
    successors = Agent.objects.own().filter(host=OuterRef("host"))
    in_turn = revoked.exclude(Exists(successors)).select_related("host__environment").order_by("enrolled_at")
    return list({agent.host_id: agent for agent in in_turn}.values())


def _judge_contenders(clock: Clock) -> None:
    for_each_under_lock(Contender.objects.filter(heard__lt=clock.now - CONTENDER_PATIENCE), Contender.delete)
    contenders = Contender.objects.exclude(clash="").select_related("host__environment")
    store_changes(changes_in("contenders", map(observations.conflict, contenders), _how_it_ended))


def _state_of(agent: Agent) -> LivenessState:
    onset = Onset(agent.silence_began, agent.silent_since) if agent.silent_since else None
    return LivenessState(Liveness(agent.liveness), onset)


def _how_it_ended(finding: Finding) -> str:
    host = Host.objects.filter(name=finding.host).order_by("-pk").first()
    return Deliberate("The host was retired.") if host and host.retired_at else ""
