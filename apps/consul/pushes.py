"""Takes in what a Trimtab agent saw of the Consul agent on its host."""

from django.conf import settings
from django.db.models import F, Q

from apps.agents.enrolment import TurnedAway
from apps.agents.liveness import Liveness
from apps.agents.models import Agent
from apps.consul import ledger
from apps.consul.models import WATCHED_TOPIC, Coverage, Node, Push
from apps.core import clocks
from apps.core.changes import for_each_under_lock, touch, writing
from trimtab_agent.shared import looks, wire
from trimtab_agent.shared.looks import Look, LookReply
from trimtab_agent.watch.consul.reader import ONE_OF_MANY_LOOKS
from trimtab_agent.watch.text import shown

MOST_HELD = 2 * looks.MOST_TROUBLES
FIRST_LOOK_SECONDS = 30  # ample for a restarted agent to push again
STOPPED = "Its Trimtab agent has stopped sending what it sees of Consul."


@writing()
def take_in(sender: Agent, look: Look) -> LookReply:
    """Whatever node the look names, it changes only what is known of the sender's own host."""
    if not Agent.objects.filter(pk=sender.pk, session=sender.session, revoked_at=None).exists():
        raise TurnedAway(wire.NO_SESSION, "This run of the agent no longer holds the session.")
    push, is_first = Push.objects.get_or_create(sender=sender)
    if is_first:
        touch(WATCHED_TOPIC)
    identity = {}
    if look.node:  # else the Consul agent did not answer, and is still who it was
        identity = {"name": shown(look.node), "node_id": shown(look.node_id), "datacenter": shown(look.datacenter)}
    polled = Node.objects.filter(agent__host=sender.host_id, node_id=shown(look.node_id))
    # Partial looks end nothing, so without a bound their troubles could pile up for ever.
    is_full = look.coverage != looks.OBSERVED and len(push.ledger) > MOST_HELD
    kinds = () if is_full else (*looks.DIFFERENCES, looks.FAILING)
    values = {"session": sender.session, "no_catalog": look.no_catalog, "awaited_since": clocks.listened(), **identity}
    push.store_look(look, kinds, clocks.uptime(), polled, **values)
    suspicions = [each for node in (push, *polled) for each in node.ledger]
    return LookReply(tuple(sorted(ledger.names_in(suspicions))))


def note_overdue() -> None:
    """A clean look must not stand for ever. Of a silent sender nothing is expected, and its silence is the finding."""
    now, period = clocks.listened(), settings.HEARTBEAT_SECONDS
    silent = Push.objects.exclude(sender__liveness=Liveness.ALIVE).filter(awaited_since__lt=now - period)
    if silent.exists():
        with writing():
            silent.update(awaited_since=now, coverage=Coverage.UNOBSERVED, why=STOPPED)
    patience = (looks.QUIET_LOOKS + 1) * (period + ONE_OF_MANY_LOOKS.limit)
    overdue = Push.objects.current().filter(awaited_since__lt=now - patience).exclude(why=STOPPED, is_unseen=True)
    unseen = Look(looks.UNOBSERVED, STOPPED)
    for_each_under_lock(overdue, lambda push: push.store_look(unseen, (), clocks.uptime(), (), no_catalog=False))


def drop_abandoned() -> None:
    """Those whose sender is revoked, or has been started again without --watch-consul."""
    patience = FIRST_LOOK_SECONDS + settings.HEARTBEAT_SECONDS
    restarted = ~Q(sender__session="") & ~Q(session=F("sender__session"))
    without = restarted & Q(sender__session_began__lt=clocks.listened() - patience)
    for_each_under_lock(Push.objects.filter(without | Q(sender__revoked_at__isnull=False)), Push.delete)
