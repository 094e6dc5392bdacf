"""Judges the agents' liveness from their stored heartbeats, and reports on silence and conflicts."""

from datetime import timedelta

from django.db.models import Max, Q

from apps.agents import observations
from apps.agents.clock import listening_clock
from apps.agents.liveness import Clock, Doubted, Liveness, Standing, judge
from apps.agents.models import Agent, Contender
from apps.core.changes import touch, writing
from apps.findings.actions import report
from apps.findings.models import Finding

# A contender asks again within 5 s, whatever the heartbeat period.
CONTENDER_PATIENCE = timedelta(seconds=15)


@writing()
def watch_agents() -> None:
    clock = listening_clock()
    agents = Agent.objects.own().select_related("host__environment").order_by()
    in_doubt = list(agents.filter(Q(last_in_step__lt=clock.late_before) | ~Q(liveness=Liveness.ALIVE)))
    if in_doubt:
        last_return = agents.aggregate(last=Max("returned_at"))["last"]
        doubted = [
            Doubted(Standing(Liveness(a.liveness), a.silent_since), a.last_in_step, a.said_goodbye) for a in in_doubt
        ]
        for agent, standing in zip(in_doubt, judge(doubted, agents.count(), last_return, clock), strict=True):
            _set_standing(agent, standing, clock)
    absent = [agent for agent in in_doubt if agent.liveness != Liveness.ALIVE]
    report("agents", [observations.silent(agent, clock.period) for agent in absent], _how_silence_ended)

    contenders = list(Contender.objects.select_related("host__environment"))
    for contender in contenders:
        if clock.now - max(contender.last_asked, clock.since) > CONTENDER_PATIENCE:
            contender.delete()
    report("contenders", [observations.conflict(each) for each in contenders if each.pk and each.clash])


def _set_standing(agent: Agent, standing: Standing, clock: Clock) -> None:
    if (agent.liveness, agent.silent_since) == (standing.liveness, standing.silent_since):
        return
    if (agent.liveness, standing.liveness) == (Liveness.UNVERIFIED, Liveness.ALIVE):
        agent.returned_at = clock.now
    agent.liveness, agent.silent_since = standing.liveness, standing.silent_since
    agent.save(update_fields=["liveness", "silent_since", "returned_at"])
    touch(agent.host.topic)


def _how_silence_ended(finding: Finding) -> str:
    agent = Agent.objects.filter(host__name=finding.host, kind=Agent.Kind.TRIMTAB).order_by("-enrolled_at").first()
    return f"The agent did not come back: {agent.revoked_why}." if agent and agent.revoked_at else ""
