from apps.core.filters import AnyOf, HistoryFilters, searching
from apps.findings.kinds import Kind, Severity
from apps.findings.models import Finding

SilenceFilters = searching("host", "labels__as_shown", "environment", "reason", "created_by")


class FindingFilters(HistoryFilters):
    time_field = "opened_at"
    search_fields = ("kind", "host", "subject", "cause", "environment")
    state = AnyOf(Finding.State.choices, label="State")
    severity = AnyOf(Severity.choices, label="Severity")
    kind = AnyOf(Kind.choices, label="Kind")

    class Meta:
        model = Finding
        fields = ["host", "subject", "environment", "group", "scope"]
