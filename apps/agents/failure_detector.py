"""Judges the agents' liveness from their stored heartbeats, and reports on silence and conflicts."""

from django.conf import settings
from django.db.models import Exists, Max, OuterRef, Q
from django.utils import timezone

from apps.agents import observations
from apps.agents.liveness import Clock, Doubted, Liveness, LivenessState, Onset, judge
from apps.agents.models import Agent, Contender, Host
from apps.core import clocks
from apps.core.changes import snapshot, touch, writing
from apps.findings.actions import is_reported, report
from apps.findings.models import Finding
from apps.findings.observations import Deliberate, Observation

CONTENDER_PATIENCE = 15  # a contender asks again within 5 s, whatever the heartbeat period


def watch_agents() -> None:
    """It looks without the lock first, since mostly nothing is new, however many agents are silent."""
    if not _is_settled():
        _judge_agents()
    if Contender.objects.exists() or not is_reported("contenders", []):
        _judge_contenders()


@snapshot()
def _is_settled() -> bool:
    clock = _clock()
    judged = _judged(clock)
    unmoved = all(_state_of(agent) == state for agent, state in judged)
    return unmoved and is_reported("agents", _silences([agent for agent, _ in judged], clock))


@writing()
def _judge_agents() -> None:
    clock = _clock()
    judged = _judged(clock)
    for agent, state in judged:
        _set_state(agent, state, clock)
    report("agents", _silences([agent for agent, _ in judged], clock), _how_it_ended)


def _clock() -> Clock:
    return Clock(clocks.listened(), settings.HEARTBEAT_SECONDS)


def _judged(clock: Clock) -> list[tuple[Agent, LivenessState]]:
    """The agents in doubt, with their new states."""
    agents = Agent.objects.own().select_related("host__environment").order_by()
    if not (in_doubt := list(agents.filter(~Q(liveness=Liveness.ALIVE) | Q(heard_in_step__lt=clock.late_before)))):
        return []
    last_return = agents.aggregate(last=Max("returned"))["last"]
    doubted = [Doubted(_state_of(agent), agent.heard_in_step, agent.said_goodbye) for agent in in_doubt]
    return list(zip(in_doubt, judge(doubted, agents.count(), last_return, clock, timezone.now()), strict=True))


def _silences(agents: list[Agent], clock: Clock) -> list[Observation]:
    silent = [observations.silent(agent, clock.period) for agent in agents if agent.liveness != Liveness.ALIVE]
    return silent + [observations.revoked(agent) for agent in _locked_out()]


def _locked_out() -> list[Agent]:
    """The last agent of each host that is left without one."""
    revoked = Agent.objects.filter(kind=Agent.Kind.TRIMTAB, revoked_at__isnull=False, host__retired_at=None)
    successors = Agent.objects.own().filter(host=OuterRef("host"))
    in_turn = revoked.exclude(Exists(successors)).select_related("host__environment").order_by("enrolled_at")
    return list({agent.host_id: agent for agent in in_turn}.values())


@writing()
def _judge_contenders() -> None:
    Contender.objects.filter(heard__lt=clocks.listened() - CONTENDER_PATIENCE).delete()
    contenders = Contender.objects.exclude(clash="").select_related("host__environment")
    report("contenders", map(observations.conflict, contenders), _how_it_ended)


def _state_of(agent: Agent) -> LivenessState:
    onset = Onset(agent.silence_began, agent.silent_since) if agent.silent_since else None
    return LivenessState(Liveness(agent.liveness), onset)


def _set_state(agent: Agent, state: LivenessState, clock: Clock) -> None:
    if _state_of(agent) == state:
        return
    if (agent.liveness, state.liveness) == (Liveness.UNVERIFIED, Liveness.ALIVE):
        agent.returned = clock.now
    agent.liveness, agent.silent_since = state.liveness, state.onset.at if state.onset else None
    agent.silence_began = state.onset.listened if state.onset else 0
    agent.save(update_fields=["liveness", "silent_since", "silence_began", "returned"])
    touch(agent.host.topic)


def _how_it_ended(finding: Finding) -> str:
    host = Host.objects.filter(name=finding.host).order_by("-pk").first()
    return Deliberate("The host was retired.") if host and host.retired_at else ""
