"""Reads builds: first the new ones, then older ones until each host's last success has been found.

A list of servers does not show their failed attempts, so each build costs two calls.
"""

import contextlib
from datetime import timedelta

from trimtab_agent.watch.openstack import shapes
from trimtab_agent.watch.openstack.attempts import BUILD_EVENT, build_of, records
from trimtab_agent.watch.openstack.blame import evidence
from trimtab_agent.watch.openstack.client import PAGE, Client, Spent, Unreadable, has_next, paged, segment
from trimtab_agent.watch.openstack.known import LONG_AGO, Build, Gap, Known, Server, Walk
from trimtab_agent.watch.text import shown

_OVERLAP = timedelta(seconds=60)  # for a write that commits late, or is dated by a clock that is behind
_LONGEST_BUILD = timedelta(minutes=30)  # servers are listed by when their builds began, not ended
_HISTORY_PAGE = 250
_MOST_ERRORS = 3
_MOST_SKIPPED = 50


def read(client: Client, known: Known) -> list[Gap]:
    history = known.history = known.history or Walk(known.now)
    errors: dict[str, Unreadable] = {}
    try:
        _list_changes(client, known)
        if longest_skipped := next(iter(known.skipped), None):
            known.unread.setdefault(longest_skipped, known.skipped.pop(longest_skipped))
        with contextlib.suppress(Spent):
            _read_unread(client, known, errors)
            while not history.done:
                _list_history(client, known, history)
                _read_unread(client, known, errors)
    finally:
        _forget(known)
    if errors:
        raise next(iter(errors.values()))
    if any(each.created > history.began for each in known.unread.values()):
        raise Spent
    if known.unread or not history.done:
        return [Gap("history", "Older builds have not all been read, so Nova may shun more hosts.", pending=True)]
    if known.skipped:
        more = f" and {len(known.skipped) - 1} more" if len(known.skipped) > 1 else ""
        why = f"Nova lists server {shown(min(known.skipped))}{more} but cannot show the build, so it may shun more."
        return [Gap("history", why)]
    return []


def _list_changes(client: Client, known: Known) -> None:
    since = (known.cursor or known.now) - _OVERLAP
    known.cursor = since + _OVERLAP
    walk = known.changes = known.changes or Walk(known.now)
    while not walk.done:
        for server in _advance(client, walk, {"changes-since": since.isoformat()}, PAGE):
            if server.id in known.building or (server.created >= since and server.id not in known.builds):
                known.unread[server.id] = server
    known.cursor, known.changes = walk.began, None
    # A server that is archived between two polls never shows as changed.
    known.building = {key: at for key, at in known.building.items() if key in known.unread or at >= since}


def _list_history(client: Client, known: Known, walk: Walk) -> None:
    if walk.reached:
        found = records(known.builds.values())
        settled = {
            host
            for host, record in found.items()
            if record.success and record.success[0].ended - walk.reached > _LONGEST_BUILD
        }
        if all(host in settled for host, each in known.hypervisors.items() if each.enabled and not each.is_pool):
            walk.done = True
            return
    # With this filter Nova lists deleted servers too.
    for server in _advance(client, walk, {"changes-since": LONG_AGO.isoformat()}, _HISTORY_PAGE):
        if server.id not in known.builds or not known.builds[server.id].finished:
            known.unread[server.id] = server


def _advance(client: Client, walk: Walk, query: dict[str, str], limit: int) -> list[Server]:
    try:
        servers, walk.marker = client.page_of_servers(query, walk.marker, limit)
    except Unreadable as error:
        if error.status != 400 or not walk.marker:
            raise
        walk.marker = ""  # that server has been archived
        return []
    walk.reached = servers[-1].created if servers else walk.reached
    walk.done = not walk.marker
    return servers


def _read_unread(client: Client, known: Known, errors: dict[str, Unreadable]) -> None:
    """A server that Nova fails on is tried again in the next poll, and does not hold up the others."""
    in_a_row = 0
    for server in sorted(known.unread.values(), key=lambda each: each.created, reverse=True):
        if server.id in errors:
            continue
        try:
            build = _read_build(client, server)
        except Unreadable as error:
            if _may_skip(known, server, error):
                known.skipped[server.id] = known.unread.pop(server.id)
                continue
            errors[server.id] = error
            in_a_row += 1
            if in_a_row >= _MOST_ERRORS or not error.status or len(errors) >= _HISTORY_PAGE:
                raise
            continue
        in_a_row = 0
        del known.unread[server.id]
        known.building.pop(server.id, None)
        known.skipped.pop(server.id, None)
        if server.status == "BUILD" or (build and not build.finished):
            known.building[server.id] = known.now
        if build:
            known.builds_read += server.id not in known.builds
            known.builds[server.id] = build


def _may_skip(known: Known, server: Server, error: Unreadable) -> bool:
    """An old cloud has a few damaged records, such as servers with no mapping. They must not blind every poll."""
    is_damaged = error.status in (404, 500) and known.builds_read > 0 and known.now - server.created > _LONGEST_BUILD
    return is_damaged and len(known.skipped) < _MOST_SKIPPED


def _read_build(client: Client, server: Server) -> Build | None:
    path = f"/servers/{segment(server.id)}/os-instance-actions"

    def page(marker: str) -> tuple[list[shapes.Action], str]:
        answer = client.compute("a server's actions", path, shapes.Actions, {"marker": marker} if marker else None)
        return answer.actions, answer.actions[-1].request_id if answer.actions and has_next(answer.links) else ""

    try:
        actions = list(paged(page))
        create = next((each for each in actions if each.action == "create"), None)
        events: list[shapes.Event] | None = []
        if create:
            detail = client.compute("a server's actions", f"{path}/{segment(create.request_id)}", shapes.OneAction)
            events = detail.action.events
    except Unreadable as error:
        if error.status != 404:
            raise
        if server.status == "BUILD" or not client.listed(server.id):
            return None  # it has not reached a cell yet, or has just been archived
        raise Unreadable(
            "Nova hides the builds of other projects from this credential (404). It needs the admin role.", 404
        ) from None
    attempts = [each for each in events or () if each.event == BUILD_EVENT]
    if events is None or any(each.host == "" for each in attempts):
        raise Unreadable("Nova does not name the host of a build to this credential. It needs the admin role.", 403)
    if any(each.host is None for each in attempts):
        return None
    deleted_at = min((shapes.utc(each.start_time) for each in actions if each.action == "delete"), default=None)
    return build_of(server, attempts, deleted_at, client.now)


def _forget(known: Known) -> None:
    """Keeps the builds that a verdict rests on, and those that the next list of changes would show as new."""
    needed = evidence(known.builds.values(), known.hypervisors, known.now)
    since = (known.cursor or known.now) - _OVERLAP
    known.builds = {
        server: build
        for server, build in known.builds.items()
        if server in needed or server in known.building or build.created >= since
    }
