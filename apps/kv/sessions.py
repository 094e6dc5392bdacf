"""Begins, renews and ends sessions. Callers who wait together are served by a few statements."""

import uuid
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import Count

from apps.core import audit, clocks
from apps.core.actor import Actor, Role
from apps.core.batches import batches
from apps.core.changes import touch, writing
from apps.core.errors import Forbidden
from apps.core.limits import OverLimit
from apps.kv import rows, store
from apps.kv.models import LockDelay, LostLock, Session
from apps.kv.models.sessions import EVERY_KEY, SESSIONS_TOPIC, sessions_topic
from apps.kv.session_checks import Listings, last_check_change
from trimtab_agent.shared.acl import Rights, denial
from trimtab_agent.shared.sessions import DELETE, LONGEST_LOCK_DELAY, NOTICE_SECONDS, SessionError, Terms

SESSIONS_AT_ONCE = 100
MOST_ON_A_NODE = 10_000
LONGEST_AFTER_RESTORE = 600.0
NO_DELAY = 0.01  # clients that want none ask for a millisecond, and the write itself takes that long
RESTORED = "the server was restored from a backup"
DESTROYED = "its session was destroyed"


class Ask(NamedTuple):
    """To renew or destroy a session."""

    session_id: str
    rights: Rights
    host: str = ""  # whose agent passed it on, if any


class Ending(NamedTuple):
    session: Session
    why: str  # empty if its holder gave it up
    holder_knows: bool = False

    @property
    def delay(self) -> float:
        """Whatever the session asked for, a holder that may be cut off gets the time to find out."""
        return self.session.lock_delay if self.holder_knows else max(self.session.lock_delay, NOTICE_SECONDS)


def refusal(rights: Rights, node: str) -> Forbidden | None:
    return None if rights.may_write("session", node) else Forbidden(denial("session", "write", node))


def create_all(wanted: Sequence[Terms]) -> list[Session | Exception]:
    now, mark = clocks.listened(), last_check_change()
    drafts = [_draft(terms, now, mark) for terms in wanted]
    listings = Listings(drafts)
    beside = Session.objects.filter(node_key__in={each.node_key for each in drafts}).order_by()
    counts = Counter(dict(beside.values_list("node_key").annotate(Count("pk"))))
    results: list[Session | Exception] = []
    for session in drafts:
        if objection := listings.objection_to(session):
            results.append(SessionError(objection))
        elif counts[session.node_key] >= MOST_ON_A_NODE:
            results.append(
                OverLimit(f"{session.node} has {MOST_ON_A_NODE} sessions, which is the limit. Destroy some.")
            )
        else:
            counts[session.node_key] += 1
            session.node, session.create_index = listings.name_of(session), _touch(session)
            results.append(session)
    Session.objects.bulk_create(each for each in results if isinstance(each, Session))
    return results


def _draft(terms: Terms, now: float, mark: int) -> Session:
    return Session(
        id=str(uuid.uuid4()),
        name=terms.name,
        node=terms.node,
        node_key=terms.node.lower(),
        ttl=terms.ttl,
        lock_delay_ns=terms.lock_delay,
        behavior=terms.behavior,
        checks=list(terms.checks),
        node_checks=list(terms.node_checks),
        service_checks=list(terms.service_checks),
        seconds=terms.lifetime,
        set_at=now,
        began=now,
        last_check_change=mark,
    )


def renew_all(asks: Sequence[Ask]) -> list[Session | Exception | None]:
    """It moves no topic, so it wakes nobody."""
    results = _permitted(asks)
    renewed = [each.pk for each in results if isinstance(each, Session)]
    Session.objects.filter(pk__in=renewed).update(set_at=clocks.reading(clocks.LISTENING), due=None)
    return results


def destroy_all(asks: Sequence[Ask]) -> list[Session | Exception | None]:
    results, endings = _permitted(asks), {}
    for ask, session in zip(asks, results, strict=True):
        if isinstance(session, Session):
            is_own = ask.host.lower() == session.node_key
            why = "" if is_own else f"it was destroyed through {ask.host or 'the server'}"
            endings[session.pk] = Ending(session, why, holder_knows=is_own)
    end(list(endings.values()))
    _stop_waiting_for([ask for ask, session in zip(asks, results, strict=True) if session is None])
    return results


def _stop_waiting_for(destroys: Sequence[Ask]) -> None:
    """To destroy a session that a restore has ended is to say that its holder has stopped."""
    waiting = LockDelay.objects.filter(session__in={ask.session_id for ask in destroys})
    nodes = dict(waiting.values_list("session", "node"))
    ids = {ask.session_id for ask in destroys if (node := nodes.get(ask.session_id)) and not refusal(ask.rights, node)}
    if ids:
        ordinary = {"seconds": LONGEST_LOCK_DELAY, "why": DESTROYED, "session": "", "node": ""}
        waiting.filter(session__in=ids).update(**ordinary, set_at=clocks.listened(), due=None)


def _permitted(asks: Sequence[Ask]) -> list[Session | Exception | None]:
    """None for a session that has ended."""
    found = Session.objects.order_by().in_bulk({ask.session_id for ask in asks})
    return [(each := found.get(ask.session_id)) and (refusal(ask.rights, each.node) or each) for ask in asks]


@writing()
def end_session(session: Session, *, actor: Actor) -> None:
    actor.require(Role.OPERATOR)
    for stored in Session.objects.filter(pk=session.pk):
        audit.record(actor, "session.end", stored, host=stored.node)
        end([Ending(stored, f"{actor.name} ended it")])


@writing()
def end_all_after_restore() -> None:
    """Any key may have been acquired since the backup, by a session of which nothing is known."""
    now, stored = clocks.listened(), {session.pk: session for session in Session.objects.all()}
    earlier = LockDelay.objects.filter(key=EVERY_KEY)  # the backup was taken soon after another restore
    longest = max((each.seconds or 0 for each in (*stored.values(), *earlier)), default=0)
    seconds = min(max(longest, LONGEST_LOCK_DELAY), LONGEST_AFTER_RESTORE)
    outlasting = rows.held_by([session.pk for session in stored.values() if (session.seconds or 0) > seconds])
    for batch in batches(list(stored.values()), SESSIONS_AT_ONCE):
        end([Ending(session, RESTORED) for session in batch])
    _delay([LockDelay(key=EVERY_KEY, why=RESTORED, seconds=seconds, set_at=now)])
    _delay([_until_holder_knows(entry.key, stored[entry.session], now) for entry in outlasting])


def _until_holder_knows(key: str, holder: Session, now: float) -> LockDelay:
    """One that watches nothing finds out only when it next renews."""
    why = f"{RESTORED}, and its holder on {holder.node} may not know. If that has stopped, destroy session {holder.pk}"
    return LockDelay(key=key, why=why, session=holder.pk, node=holder.node, seconds=holder.seconds, set_at=now)


def end(endings: Sequence[Ending]) -> None:
    """Within `writing`, in which the sessions were read."""
    if not endings:
        return
    by_id = {ending.session.pk: ending for ending in endings}
    deleting = {key for key, ending in by_id.items() if ending.session.behavior == DELETE}
    freed = store.free(deleting, delete=True) | store.free(by_id.keys() - deleting, delete=False)
    Session.objects.filter(pk__in=by_id).delete()
    for ending in endings:
        _touch(ending.session)
    if freed:
        _note_lost({key: by_id[session_id] for key, session_id in freed.items()})


def _note_lost(locks: dict[str, Ending]) -> None:
    now = clocks.listened()
    _delay(
        [
            LockDelay(key=key, why=ending.why or DESTROYED, seconds=ending.delay, set_at=now)
            for key, ending in locks.items()
            if ending.delay > NO_DELAY
        ]
    )
    LostLock.objects.bulk_create(
        LostLock(key=key, node=ending.session.node, session_name=ending.session.name, why=ending.why)
        for key, ending in locks.items()
        if ending.why
    )


def _delay(delays: list[LockDelay]) -> None:
    fields = ["why", "session", "node", "seconds", "set_at", "due"]
    LockDelay.objects.bulk_create(delays, update_conflicts=True, update_fields=fields, unique_fields=["key"])


def _touch(session: Session) -> int:
    return touch(SESSIONS_TOPIC, sessions_topic(session.node))
