"""Gathers, for some hosts, the facts that a verdict needs."""

from collections.abc import Collection, Iterable
from functools import cached_property

from apps.core.models import Restore
from apps.core.sql import select_in
from apps.services.credentials import credentials_by_digest
from apps.services.models import Grant, HostReport, Ruling, Service
from apps.services.verdicts import Claim, Credential


def granted_names(host_id: int) -> set[str]:
    return set(Grant.objects.filter(host=host_id).values_list("name_key", flat=True))


class Claims:
    def __init__(self, reports: Collection[HostReport]) -> None:
        self._hosts = [report.host_id for report in reports]
        self._rulings = {(each.host_id, each.name_key): each for each in select_in(Ruling, "host_id", self._hosts)}
        self._problems = {
            (report.host_id, kept): problem.message
            for report in reports
            for problem in report.file_problems()
            for kept in problem.kept
        }
        self._credentials: dict[str, Credential] = {}

    @cached_property
    def _grants(self) -> set[tuple[int, str]]:
        return {(each.host_id, each.name_key) for each in select_in(Grant, "host_id", self._hosts)}

    def of(self, rows: Iterable[Service]) -> list[tuple[Service, Claim]]:
        rows = list(rows)
        self.credentials(row.token_digest for row in rows)
        return [(row, self._claim(row)) for row in rows]

    def credentials(self, digests: Iterable[str]) -> dict[str, Credential]:
        """At least these. Each is read once in the transaction."""
        if unread := set(digests) - self._credentials.keys():
            self._credentials |= credentials_by_digest(unread)
        return self._credentials

    def evicted_by(self, host_id: int, name_key: str) -> str:
        ruling = self._rulings.get((host_id, name_key))
        return ruling.decided_by if ruling and ruling.decision == Ruling.Decision.EVICTED else ""

    def _claim(self, row: Service) -> Claim:
        name = row.host_id, row.name_key
        ruling, evicted_by = self._rulings.get(name), self.evicted_by(*name)
        is_declared = bool(row.file) and name in self._grants
        return Claim(
            name=row.name,
            file=row.file,
            credential=self._credentials[row.token_digest],
            granted=row.granted,
            approved=not evicted_by and (is_declared or (ruling is not None and ruling.approves(row))),
            changed=row.last_allowed is not None,
            evicted_by=evicted_by,
            file_problem=self._problems.get((row.host_id, row.service_id), ""),
            withdrawn=row.reported.get("withdrawn", False),
            removal_held=bool(evicted_by and ruling and not row.file and _is_from_backup(ruling)),
        )


def _is_from_backup(ruling: Ruling) -> bool:
    restore = Restore.holding()
    return restore is not None and ruling.index < restore.index
