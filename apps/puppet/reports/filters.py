from django.db.models import Q, QuerySet

from apps.core.filters import AnyOf, HistoryFilters, SearchableFilters
from apps.puppet.models.reports import SILENT
from trimtab_agent.shared import runs

STATES = (SILENT, *runs.STATES, runs.UNCHANGED)
ENFORCING, NOOP = "enforcing", "noop"


class UnreadableFilters(HistoryFilters):
    time_field = "received_at"
    search_fields = ("node", "reason", "sender")


class NodeFilters(SearchableFilters):
    search_fields = ("agent__name", "agent__host__name", "last_run__environment", "last_run__summary")
    state = AnyOf([(each, each.title()) for each in STATES], label="State")
    mode = AnyOf([(ENFORCING, "Enforcing"), (NOOP, "Noop")], method="in_mode", label="Mode")
    pending = AnyOf(
        [(each, each.title()) for each in (runs.CORRECTIVE, runs.INTENTIONAL)], method="holding_back", label="Pending"
    )

    def in_mode(self, rows: QuerySet, _name: str, modes: list[str]) -> QuerySet:
        return rows.filter(last_run__noop__in=[mode == NOOP for mode in modes])

    def holding_back(self, rows: QuerySet, _name: str, changes: list[str]) -> QuerySet:
        corrective = Q(last_run__pending_corrective__gt=0)
        wanted = [corrective if change == runs.CORRECTIVE else ~corrective for change in changes]
        return rows.filter(Q(*wanted, _connector=Q.OR), state=runs.PENDING)
