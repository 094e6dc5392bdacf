"""Takes a test boot one step further. A step may be cut short anywhere, or run twice at once.

Only the step that stores SENT asks Nova for a server. Every later one finds out from Nova what is left to do.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from apps.core import clocks
from apps.openstack.cures import transitions
from apps.openstack.cures.models import Access, BootCredential, TestBoot
from apps.openstack.cures.nova import Nova, Server
from apps.openstack.sessions import open_session
from trimtab_agent.watch.openstack.client import Client, Unreadable
from trimtab_agent.watch.text import shown

State = TestBoot.State
Outcome = TestBoot.Outcome
LONGEST_BUILD = 600
LONGEST_SEARCH = 600  # a request that got no answer may still be on its way through Nova
_REFUSALS = (400, 401, 403, 404, 406, 409, 413, 429)  # after any other failure, a server may exist
Logins = dict[Access, Any]  # keystoneauth's plugins, which have the tokens


def take(boot: TestBoot, logins: Logins) -> None:
    if boot.state == State.REQUESTED and boot.credential_id is None:
        transitions.end_untried(boot, "Its credential was removed first.")
        return
    try:
        _with_any_access(boot, logins)
    except Unreadable as error:
        logins.clear()  # a new token comes with the present catalog and roles
        if boot.state == State.REQUESTED:
            transitions.end_untried(boot, str(error))
        else:
            transitions.note_problem(boot, str(error))


def _with_any_access(boot: TestBoot, logins: Logins) -> None:
    """If its own credential has been revoked, one that an admin has entered since may clean up."""
    own = Access(*boot.sealed_access)
    try:
        _step(boot, own, logins)
    except Unreadable as error:
        successor = _successor(own) if error.status == 401 and boot.state != State.REQUESTED else None
        if successor is None:
            raise
        _step(boot, successor, logins)


def _successor(own: Access) -> Access | None:
    entered = BootCredential.objects.filter(cloud__auth_url=own.auth_url, cloud__region=own.region)
    usable = (each.access for each in entered.select_related("cloud") if each.is_usable)
    return next((each for each in usable if each != own), None)


def _step(boot: TestBoot, access: Access, logins: Logins) -> None:
    with _signed_in(access, logins) as nova:
        if boot.project_id not in ("", nova.project_id):  # to which every server of ours would look deleted
            raise Unreadable("Its credential is refused, and the cloud's present one is of another project.")
        _STEPS[State(boot.state)](boot, nova)


@contextlib.contextmanager
def _signed_in(access: Access, logins: Logins) -> Iterator[Nova]:
    with open_session(access.auth_url, access.credential_id, access.secret, access.ca_certificate) as session:
        session.auth = logins.setdefault(access, session.auth)
        yield Nova(Client(session, access.region, access.interface))


def _send(boot: TestBoot, nova: Nova) -> None:
    """It boots nothing that it could not find again and delete."""
    earlier = nova.find(boot)  # there is one only if this row came back from a backup
    nova.require_may_delete(boot)
    if not transitions.begin_sending(boot, nova.project_id, nova.user_id):
        return
    try:
        server_id = earlier or nova.create(boot)
    except Unreadable as error:
        if error.status not in _REFUSALS:
            raise
        transitions.end_untried(boot, str(error))
    else:
        transitions.begin_building(boot, server_id)


def _search(boot: TestBoot, nova: Nova) -> None:
    if server_id := nova.find(boot):
        transitions.begin_building(boot, server_id)
    elif clocks.uptime() - boot.since < LONGEST_SEARCH:
        transitions.wait(boot)
    else:
        nova.require_every_cell()
        transitions.end_untried(boot, "The request was lost, and no server came of it.")


def _watch(boot: TestBoot, nova: Nova) -> None:
    is_late = clocks.uptime() - boot.since >= LONGEST_BUILD
    if (server := nova.server(boot.server_id)) is None:
        transitions.end_untried(boot, "Somebody else deleted the server before its result was read.")
    elif is_late:  # whatever else cannot be read, the server must go
        transitions.begin_deleting(boot, *_late_result(server, nova))
    elif result := _result(server, nova):
        transitions.begin_deleting(boot, *result)
    else:
        transitions.wait(boot)


def _result(server: Server, nova: Nova) -> tuple[Outcome, str] | None:
    """None until the host has closed the build. Nova counts a build that is deleted before that as failed."""
    if server.status == "BUILD":
        return None
    attempts, fault = nova.attempts(server.id), shown(server.fault.message, 500)
    if attempts and not any(each.finish_time for each in attempts):
        return None
    if server.launched_at:
        return Outcome.BOOTED, ""
    if attempts:
        return Outcome.FAILED, fault
    return Outcome.NOT_TRIED, f"Nova did not send it to the host, which may be full, disabled or down. {fault}".strip()


def _late_result(server: Server, nova: Nova) -> tuple[Outcome, str]:
    with contextlib.suppress(Unreadable):
        if result := _result(server, nova):
            return result
    if server.launched_at:
        return Outcome.BOOTED, ""
    return Outcome.HUNG, f"Its build had not ended after {LONGEST_BUILD // 60} minutes."


def _remove(boot: TestBoot, nova: Nova) -> None:
    if (server := nova.server(boot.server_id)) is None:
        transitions.end(boot)
        return
    if server.status == "SOFT_DELETED":  # it would hold its allocation until Nova reclaims it
        nova.force_delete(server.id)
    elif server.task != "deleting" or boot.is_overdue(clocks.uptime()):  # if its host has died, Nova now does it alone
        nova.delete(server.id)
    transitions.wait(boot)


_STEPS = {State.REQUESTED: _send, State.SENT: _search, State.BUILDING: _watch, State.DELETING: _remove}
