"""Polls the clouds that are due. Each is read in a thread of its own, so that one which hangs holds up no other."""

import contextlib
import logging
import traceback
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.conf import settings

from apps.alerts.threads import KeyedThreads
from apps.core import clocks
from apps.openstack import claims, recording
from apps.openstack.models import Cloud
from apps.openstack.recording import Record
from apps.openstack.sessions import open_session
from trimtab_agent.watch.openstack.known import Gap, Known

if TYPE_CHECKING:
    from trimtab_agent.watch.openstack.client import Client

log = logging.getLogger(__name__)
MOST_AT_ONCE = 16
PROVIDERS_A_POLL = 10  # whose allocations are compared again; each costs two calls
STALLED_AFTER = 60  # seconds in which a poll has stored nothing
_CALLS_TO_RECOGNISE = 20


@dataclass
class _Memory:
    """What a worker keeps from one poll to the next. It holds only while no other has claimed the cloud."""

    claim: UUID | None
    record: Record
    auth: Any = None  # keystoneauth's plugin, which has the token


_memories: dict[int, _Memory] = {}
_threads = KeyedThreads(MOST_AT_ONCE)


def start_due_polls() -> bool:
    """Returns at once, with whether any cloud is watched."""
    clouds = list(Cloud.objects.only("edition", "claim", "next_poll", "progressed").order_by("next_poll"))
    for key in set(_memories) - {cloud.pk for cloud in clouds}:
        _memories.pop(key, None)
    now = clocks.uptime() if clouds else 0
    for cloud in clouds:
        if cloud.progressed is not None and now - cloud.progressed > STALLED_AFTER:
            recording.note_stall(cloud)
        if is_due(cloud, now):
            _threads.start((cloud.pk, cloud.edition), partial(poll, cloud))
    return bool(clouds)


def is_due(cloud: Cloud, now: float) -> bool:
    """The worker that polled it last goes first, since any other must load all that is known."""
    memory = _memories.get(cloud.pk)
    is_first_in_line = cloud.claim is None or (memory is not None and memory.claim == cloud.claim)
    return now >= cloud.next_poll + (0 if is_first_in_line else settings.HEARTBEAT_SECONDS + 2)


def poll(seen: Cloud) -> None:
    began = clocks.uptime()
    if not (cloud := claims.claim(seen)):
        return
    memory = _memories.pop(cloud.pk, None)  # it is put back only if all that it holds gets stored
    if memory is None or memory.claim != seen.claim:
        memory = _Memory(None, Record.load(cloud))
    with contextlib.suppress(claims.Superseded):
        _read(cloud, memory)
        recording.store(cloud, memory.record, began)
        memory.claim = cloud.claim
        _memories[cloud.pk] = memory


def _read(cloud: Cloud, memory: _Memory) -> None:
    from trimtab_agent.watch.openstack import reader
    from trimtab_agent.watch.openstack.client import Client

    record, secret = memory.record, cloud.sealed_application_credential_secret
    try:
        with open_session(cloud.auth_url, cloud.application_credential_id, secret, cloud.ca_certificate) as session:
            session.auth = memory.auth = memory.auth or session.auth
            client = Client(session, cloud.region, cloud.interface)
            if not cloud.has_moved or _recognise(client, cloud, record):
                reader.poll(client, record.known, reader.Limits(providers_swept=PROVIDERS_A_POLL))
    except Exception as error:  # its text could quote a request
        where = "".join(traceback.format_tb(error.__traceback__))
        log.error("A poll of the cloud %s broke off with %s.\n%s", cloud, type(error).__name__, where)
        record.undo([Gap("hosts", f"The poll broke off with {type(error).__name__}. See the worker's log.")])
    if any(not gap.pending and gap.part != "history" for gap in record.known.gaps):
        memory.auth = None  # a new token comes with the present catalog and roles


def _recognise(client: "Client", cloud: Cloud, record: Record) -> bool:
    """Kept builds stay if the new address has the same hypervisors. False while that cannot be told."""
    from trimtab_agent.watch.openstack import reader

    if before := _providers(record.known):
        there = Known()
        reader.poll(client, there, reader.Limits(calls=_CALLS_TO_RECOGNISE))
        if not _providers(there):
            why = " ".join(gap.why for gap in there.gaps) or "Nova lists no hypervisor at the new address."
            record.undo([Gap("hosts", why)])
            return False
        if before.isdisjoint(_providers(there)):
            record.known, record.is_another_cloud = there, True
    record.is_recognised = True
    return True


def _providers(known: Known) -> set[str]:
    return {node.id for hypervisor in known.hypervisors.values() for node in hypervisor.nodes}
