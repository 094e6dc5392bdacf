"""Stores one look at one node, whether it was polled or pushed."""

from collections.abc import Collection, Iterable

from django.conf import settings

from apps.consul import ledger
from apps.consul.models import Sight
from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Look, Trouble
from trimtab_agent.watch.text import shown


def store_look(
    sight: Sight, look: Look, kinds: Collection[looks.Kind], at: float, others: Iterable[Sight], **values: object
) -> None:
    """The look adds suspicions only of these `kinds`. It also ends those of `others`, which watch the same node.

    Without that, a finding would outlive its cure for as long as the one that first saw it is blind.
    """
    why = "" if look.coverage == looks.OBSERVED else shown(look.why or "No reason was given.", looks.LONGEST_ID)
    seen = [trouble for trouble in look.troubles if trouble.kind in kinds]
    seen += [Trouble(looks.UNSEEN)] if why else []
    suspicions = ledger.advance(
        ledger.without_ended(sight.ledger, look),
        seen,
        lambda trouble: trouble.kind == looks.UNSEEN,
        at,
        settings.HEARTBEAT_SECONDS,
    )
    sight.keep(
        suspicions, at, coverage=look.coverage, why=why, **sight.endings_with(suspicions, look.check_ids), **values
    )
    for other in others:
        kept = ledger.without_ended(other.ledger, look, is_anothers=True)
        other.keep(kept, at, **other.endings_with(kept, look.check_ids))
