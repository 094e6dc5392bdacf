"""Gathers, for one host, the facts that a verdict needs."""

from collections.abc import Iterable
from functools import cached_property

from apps.agents.models import Host
from apps.core.models import Restore
from apps.core.sql import select
from apps.services.credentials import credentials_by_digest
from apps.services.models import Grant, HostReport, Ruling, Service
from apps.services.verdicts import Claim, Credential


def granted_names(host_id: int) -> set[str]:
    return set(Grant.objects.filter(host=host_id).values_list("name_key", flat=True))


class Claims:
    def __init__(self, host: Host, report: HostReport) -> None:
        self._rulings = {ruling.name_key: ruling for ruling in select(Ruling, "host_id = %s", host.pk)}
        self._problems = {kept: problem.message for problem in report.file_problems() for kept in problem.kept}
        self._host = host
        self._credentials: dict[str, Credential] = {}

    @cached_property
    def _grants(self) -> set[str]:
        return granted_names(self._host.pk)

    def of(self, rows: Iterable[Service]) -> list[tuple[Service, Claim]]:
        rows = list(rows)
        self.credentials(row.token_digest for row in rows)
        return [(row, self._claim(row)) for row in rows]

    def credentials(self, digests: Iterable[str]) -> dict[str, Credential]:
        """At least these. Each is read once in the transaction."""
        if unread := set(digests) - self._credentials.keys():
            self._credentials |= credentials_by_digest(unread)
        return self._credentials

    def evicted_by(self, name_key: str) -> str:
        ruling = self._rulings.get(name_key)
        return ruling.decided_by if ruling and ruling.decision == Ruling.Decision.EVICTED else ""

    def _claim(self, row: Service) -> Claim:
        ruling, evicted_by = self._rulings.get(row.name_key), self.evicted_by(row.name_key)
        is_declared = bool(row.file) and row.name_key in self._grants
        return Claim(
            name=row.name,
            file=row.file,
            credential=self._credentials[row.token_digest],
            granted=row.granted,
            approved=not evicted_by and (is_declared or (ruling is not None and ruling.approves(row))),
            changed=row.last_allowed is not None,
            evicted_by=evicted_by,
            file_problem=self._problems.get(row.service_id, ""),
            withdrawn=row.reported.get("withdrawn", False),
            removal_held=bool(evicted_by and ruling and not row.file and _is_from_backup(ruling)),
        )


def _is_from_backup(ruling: Ruling) -> bool:
    restore = Restore.holding()
    return restore is not None and ruling.index < restore.index
