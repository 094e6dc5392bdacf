"""Ends the sessions whose node or checks have failed. It follows the catalog's topics."""

from apps.core.batches import batches
from apps.core.changes import current_index, snapshot, writing
from apps.core.models import Topic
from apps.kv import sessions
from apps.kv.models import Session
from apps.kv.session_checks import Listings, just_lost
from apps.kv.sessions import SESSIONS_AT_ONCE, Ending
from trimtab_agent.shared.catalog import NODE_TOPIC


class SessionWatch:
    """A new one looks at every node that has a session."""

    def __init__(self) -> None:
        self._seen = 0
        self._put_off: set[str] = set()

    def take_turn(self) -> bool:
        """Says whether a node is left for a later turn."""
        index = current_index()
        nodes = self._put_off | self._moved_nodes()
        put_off = set()
        for some in batches(sorted(nodes), SESSIONS_AT_ONCE):
            with snapshot():
                over = _endings(list(Session.objects.filter(node_key__in=some)))
                lost = just_lost() if over else set()
            put_off |= lost.intersection(some)
            ids = [session.pk for session, *_ in over if session.node_key not in lost]
            for batch in batches(ids, SESSIONS_AT_ONCE):
                with writing():
                    sessions.end(_endings(list(Session.objects.filter(pk__in=batch))))
        self._seen, self._put_off = index, put_off
        return bool(put_off)

    def _moved_nodes(self) -> set[str]:
        in_use = set(Session.objects.order_by().values_list("node_key", flat=True).distinct())
        if not (in_use and self._seen):
            return in_use
        moved = Topic.objects.filter(index__gt=self._seen, name__startswith=NODE_TOPIC).values_list("name", flat=True)
        return in_use.intersection(topic.removeprefix(NODE_TOPIC) for topic in moved)


def _endings(candidates: list[Session]) -> list[Ending]:
    listings = Listings(candidates)
    return [Ending(session, why) for session in candidates if (why := listings.why_over(session))]
