"""Who holds which lock, and the sessions by which they do."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from django.db.models import Q
from django.urls import reverse

from apps.agents.models import Host
from apps.core import clocks
from apps.core.actor import Role
from apps.core.pages.cells import Button, Cell, Code, Link, host_link
from apps.core.pages.lists import Column, ListPage
from apps.kv.filters import LockFilters, SessionFilters
from apps.kv.folders import HELD, key_url, names_only
from apps.kv.models import LockDelay, Session
from apps.kv.models.sessions import EVERY_KEY

MOST_DELAYS_SHOWN = 5


def end_button(session: Session) -> Button:
    url = reverse("api:session-detail", args=[session.pk])
    return Button("End session", url, Role.OPERATOR, f"End {session}?", "delete").about(session.pk)


def session_link(session: Session) -> Link:
    return Link(session.name or session.pk[:8], f"{reverse('sessions')}?q={session.pk}")


def host_cells(sessions: Collection[Session]) -> dict[str, Cell]:
    """By session. Only a host's name is a link."""
    hosts = set(Host.objects.filter(name__in={each.node for each in sessions}).values_list("name", flat=True))
    return {each.pk: host_link(each.node) if each.node in hosts else Cell(each.node) for each in sessions}


def delays_now(key: str | None = None) -> list[LockDelay]:
    """Not those that a longer one on every key hides."""
    running = LockDelay.objects.filter(Q(due=None) | Q(due__gt=clocks.listened())).order_by("key")
    shown = list((running if key is None else running.filter(key__in=(key, EVERY_KEY)))[:MOST_DELAYS_SHOWN])
    least = max((each.seconds or 0 for each in shown if each.key == EVERY_KEY), default=0)
    return [each for each in shown if each.key == EVERY_KEY or (each.seconds or 0) > least]


class LockList(ListPage):
    template_name = "kv/locks.html"
    title = "Locks"
    section = "locks"
    intro = "Each key that a session holds now."
    queryset = names_only().filter(HELD)
    filters = LockFilters
    columns = [
        Column("Key", lambda row: Link(row.name, key_url(row.name), wide=True), "name"),
        Column("Host", lambda row: row.host),
        Column("Session", lambda row: row.holder and session_link(row.holder)),
        Column("Last written", lambda row: row.modified_at, "modified_at"),
        Column("Times taken", lambda row: row.lock_index, "lock_index"),
    ]
    empty = "No lock is held."
    empty_hint = "To hold one while a command runs, on a host that has an agent:"
    hint_role = Role.VIEWER  # it takes a token with a policy, and no role
    empty_command = "consul lock locks/nightly ./nightly.sh"

    def prepare(self, rows: Sequence[Any]) -> None:
        holders = Session.objects.in_bulk({row.session for row in rows})
        hosts = host_cells(holders.values())
        for row in rows:
            row.holder, row.host = holders.get(row.session), hosts.get(row.session)

    def buttons(self, row: Any) -> list[Button]:
        return [end_button(row.holder)] if row.holder else []

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data() | {"delays": delays_now()}


def _held(session: Any) -> Cell:
    match session.held:
        case []:
            return Cell("")
        case [name]:
            return Link(name, key_url(name))
        case names:
            return Link(f"{len(names):,} locks", f"{reverse('locks')}?session={session.pk}")


class SessionList(ListPage):
    title = "Sessions"
    section = "sessions"
    intro = "A program holds its locks by a session, which ends when it is not renewed or one of its checks fails."
    queryset = Session.objects.all()
    filters = SessionFilters
    columns = [
        Column("ID", lambda row: Code(row.pk[:8])),
        Column("Name", lambda row: row.name, "name"),
        Column("Host", lambda row: row.host, "node_key"),
        Column("Holds", _held),
        Column("TTL", lambda row: row.ttl or "none"),
        Column("Checks", lambda row: row.check_ids),
        Column("At its end", lambda row: row.behavior, "behavior"),
        Column("Began", lambda row: row.created_at, "created_at"),
    ]
    empty = "No program has a session."
    empty_hint = "To have one while a command runs, on a host that has an agent:"
    hint_role = Role.VIEWER
    empty_command = LockList.empty_command

    def prepare(self, rows: Sequence[Any]) -> None:
        held, hosts = defaultdict(list), host_cells(rows)
        for session, name in names_only().filter(HELD, session__in=list(hosts)).values_list("session", "name"):
            held[session].append(name)
        for row in rows:
            row.held, row.host = held[row.pk], hosts[row.pk]

    def buttons(self, row: Session) -> list[Button]:
        return [end_button(row)]
