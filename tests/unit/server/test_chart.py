from datetime import UTC, datetime, timedelta

import pytest

from apps.core.models import AuditEntry
from apps.core.pages.chart import last_day

NOW = datetime(2026, 3, 2, 12, 30, tzinfo=UTC)


@pytest.mark.parametrize("usual", ["", "read"])
def test_each_chosen_row_counts_in_its_own_hour_and_kind(usual):
    entries = [(0, "read"), (30, "read"), (30, "write"), (31, "write"), (23 * 60 + 30, "read"), (23 * 60 + 31, "read")]
    for actor in ("chosen", "other"):
        AuditEntry.objects.bulk_create(
            AuditEntry(actor=actor, action=kind, at=NOW - timedelta(minutes=ago)) for ago, kind in entries
        )

    def chart(rows):
        return last_day(rows, "at", "action", ("write", "read"), NOW, usual)

    titles = [bar.title for bar in chart(AuditEntry.objects.filter(actor="chosen")).bars]
    assert titles == ["13:00 UTC: 1 read", "11:00 UTC: 1 write", "12:00 UTC: 1 write", "12:00 UTC: 2 read"]
    assert chart(AuditEntry.objects.none()).bars == []
