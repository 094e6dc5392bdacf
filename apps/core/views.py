from django.db import Error as DatabaseError
from django.http import HttpRequest, JsonResponse

from apps.core import audit, pulses, queues, sight, storage
from apps.core.actor import Role
from apps.core.filters import AuditFilters
from apps.core.middleware import unlogged
from apps.core.models import AuditEntry
from apps.core.pages.cells import Code, Phrase, Prose
from apps.core.pages.lists import Column, ListPage


def health(_request: HttpRequest, full: bool = False) -> JsonResponse:
    why = storage.duties.trouble()
    parts: dict[str, object] = {"web": "ok", "database": "cannot store" if why else "ok"}
    try:
        found = sight.current_pulses()
        if full:
            parts |= _pulses((pulses.WORKER, pulses.BEAT), found.stopped)
            parts["jobs"] = f"stuck: {', '.join(found.stuck_jobs)}" if found.stuck_jobs else "ok"
            parts["queues"] = _pulses(queues.ALL, found.unserved_queues)
            why = sight.why_blind()
    except DatabaseError as error:
        parts["database"], why = "unreachable", storage.explain(error)
    response = JsonResponse({**parts, "cannot_tell": why}, status=503) if why else JsonResponse(parts)
    return unlogged(response)  # this 503 is an answer, not an error


def _pulses(names: tuple[str, ...], missing: list[str]) -> dict[str, str]:
    return {name: "no pulse" if name in missing else "ok" for name in names}


class AuditList(ListPage):
    title = "Audit log"
    section = "audit"
    role = Role.OPERATOR
    intro = "Every change that a person or a token has made."
    queryset = AuditEntry.objects.all()
    filters = AuditFilters
    columns = [
        Column("When", lambda entry: entry.at, "at"),
        Column("Who", lambda entry: Phrase(entry.actor), "actor"),
        Column("Did", lambda entry: Code(entry.action), "action"),
        Column("To", lambda entry: Phrase(entry.target), "target"),
        Column("Host", lambda entry: entry.host, "host"),
        Column("Detail", lambda entry: Prose(audit.in_words(entry.detail))),
    ]
    empty = "Nobody has changed anything yet."
