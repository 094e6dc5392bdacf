"""Judges the agents' liveness from their stored heartbeats, and reports on silence and conflicts."""

from datetime import timedelta

from django.db.models import Q

from apps.agents import observations
from apps.agents.clock import listening_clock
from apps.agents.liveness import Clock, Doubted, Liveness, Standing, judge
from apps.agents.models import Agent, Contender
from apps.core.changes import snapshot, touch, writing
from apps.findings.actions import is_reported, report
from apps.findings.models import Finding
from apps.findings.observations import Observation

# A contender asks again within 5 s, whatever the heartbeat period.
CONTENDER_PATIENCE = timedelta(seconds=15)


def watch_agents() -> None:
    """It looks without the lock first, since mostly nothing is new, however many agents are silent."""
    if not _is_settled():
        _judge_agents()
    if Contender.objects.exists() or not is_reported("contenders", []):
        _judge_contenders()


@snapshot()
def _is_settled() -> bool:
    clock = listening_clock()
    judged = _judged(clock)
    unmoved = all(_standing_of(agent) == standing for agent, standing in judged)
    return unmoved and is_reported("agents", _silences([agent for agent, _ in judged], clock))


@writing()
def _judge_agents() -> None:
    clock = listening_clock()
    judged = _judged(clock)
    for agent, standing in judged:
        _set_standing(agent, standing, clock)
    report("agents", _silences([agent for agent, _ in judged], clock), _how_silence_ended)


def _judged(clock: Clock) -> list[tuple[Agent, Standing]]:
    """The agents in doubt, with their new standings."""
    agents = Agent.objects.own().select_related("host__environment").order_by()
    doubt = ~Q(liveness=Liveness.ALIVE)
    if clock.since < clock.late_before:  # just after a restart the whole fleet is long unheard, and none of it late
        doubt |= Q(last_in_step__lt=clock.late_before)
    if not (in_doubt := list(agents.filter(doubt))):
        return []
    last_return = None
    doubted = [Doubted(_standing_of(agent), agent.last_in_step, agent.said_goodbye) for agent in in_doubt]
    return list(zip(in_doubt, judge(doubted, agents.count(), last_return, clock), strict=True))


def _silences(agents: list[Agent], clock: Clock) -> list[Observation]:
    return [observations.silent(agent, clock.period) for agent in agents if agent.liveness != Liveness.ALIVE]


@writing()
def _judge_contenders() -> None:
    clock = listening_clock()
    contenders = list(Contender.objects.select_related("host__environment"))
    for contender in contenders:
        if clock.now - max(contender.last_asked, clock.since) > CONTENDER_PATIENCE:
            contender.delete()
    report("contenders", [observations.conflict(each) for each in contenders if each.pk and each.clash])


def _standing_of(agent: Agent) -> Standing:
    return Standing(Liveness(agent.liveness), agent.silent_since)


def _set_standing(agent: Agent, standing: Standing, clock: Clock) -> None:
    if _standing_of(agent) == standing:
        return
    if (agent.liveness, standing.liveness) == (Liveness.UNVERIFIED, Liveness.ALIVE):
        agent.returned = 0
    agent.liveness, agent.silent_since = standing.liveness, standing.silent_since
    agent.save(update_fields=["liveness", "silent_since", "returned"])
    touch(agent.host.topic)


def _how_silence_ended(finding: Finding) -> str:
    agent = Agent.objects.filter(host__name=finding.host, kind=Agent.Kind.TRIMTAB).order_by("-enrolled_at").first()
    return f"The agent did not come back: {agent.revoked_why}." if agent and agent.revoked_at else ""
