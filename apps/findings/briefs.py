"""Open findings in a light form, since an outage opens thousands and the overview shows only each cause's first."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, cast

from django.db.models import TextField
from django.db.models.functions import Cast

from apps.findings.groups import Group
from apps.findings.models import Finding


@dataclass(slots=True)
class _Brief:
    """What grouping and silences ask of a finding. Its JSON is parsed only if they get to it."""

    pk: int
    kind: str
    severity: str
    group: str
    host: str
    subject: str
    environment: str
    opened_at: datetime
    occurrences: int
    acknowledged_at: datetime | None
    muted_until: datetime | None
    labels_json: str
    spans_json: str
    actions_json: str

    is_open = True
    is_muted, hosts, is_quiet = Finding.is_muted, Finding.hosts, Finding.is_quiet
    is_in_maintenance = Finding.is_in_maintenance

    @property
    def labels(self) -> Any:
        return json.loads(self.labels_json)

    @property
    def spans(self) -> Any:
        return json.loads(self.spans_json)

    @property
    def actions(self) -> Any:
        return json.loads(self.actions_json)


def open_briefs() -> list[Finding]:
    texts = {f"{name}_json": Cast(name, TextField()) for name in ("labels", "spans", "actions")}
    rows = Finding.objects.open().order_by().annotate(**texts).values_list(*(each.name for each in fields(_Brief)))
    return cast(list[Finding], [_Brief(*row) for row in rows])


def load_leads(groups: Sequence[Group]) -> None:
    """Makes the first finding of each group a whole one, which can be shown."""
    leads = Finding.objects.defer("evidence").in_bulk([group.lead.pk for group in groups])
    for group in groups:
        group.findings[0] = leads[group.lead.pk]
