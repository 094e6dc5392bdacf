"""Takes in what a Trimtab agent saw of the Consul agent on its host."""

from datetime import timedelta

from django.conf import settings
from django.db.models import F, Q
from django.utils import timezone

from apps.agents.enrolment import TurnedAway
from apps.agents.models import Agent
from apps.consul import ledger
from apps.consul.models import Node, Push
from apps.consul.sightings import store_look
from apps.core.changes import writing
from trimtab_agent.shared import looks, wire
from trimtab_agent.shared.looks import Look, LookReply
from trimtab_agent.watch.text import shown

MOST_HELD = 2 * looks.MOST_TROUBLES
FIRST_LOOK_SECONDS = 30  # ample for a restarted agent to push again


@writing()
def take_in(sender: Agent, look: Look) -> LookReply:
    """Whatever node the look names, it changes only what is known of the sender's own host."""
    if not Agent.objects.filter(pk=sender.pk, session=sender.session, revoked_at=None).exists():
        raise TurnedAway(wire.NO_SESSION, "This run of the agent no longer holds the session.")
    push = Push.objects.get_or_create(sender=sender)[0]
    identity = {}
    if look.node:  # else the Consul agent did not answer, and is still who it was
        identity = {"name": shown(look.node), "node_id": shown(look.node_id), "datacenter": shown(look.datacenter)}
    polled = Node.objects.filter(agent__host=sender.host_id, node_id=shown(look.node_id))
    # Partial looks end nothing, so without a bound their troubles could pile up for ever.
    is_full = look.coverage != looks.OBSERVED and len(push.ledger) > MOST_HELD
    kinds = () if is_full else (*looks.DIFFERENCES, looks.FAILING)
    now = timezone.now()
    store_look(push, look, kinds, now, polled, session=sender.session, no_catalog=look.no_catalog, **identity)
    suspicions = [each for sight in (push, *polled) for each in sight.ledger]
    return LookReply(tuple(sorted(ledger.names_in(suspicions))))


def drop_abandoned() -> None:
    """Those whose sender is revoked, or has been started again without --watch-consul."""
    patience = timedelta(seconds=FIRST_LOOK_SECONDS + settings.HEARTBEAT_SECONDS)
    restarted = ~Q(sender__session="") & ~Q(session=F("sender__session"))
    without = restarted & Q(sender__session_at__lt=timezone.now() - patience)
    abandoned = Push.objects.filter(without | Q(sender__revoked_at__isnull=False))
    if abandoned.exists():
        abandoned.delete()
