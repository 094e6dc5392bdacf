from datetime import UTC, datetime, timedelta
from importlib import import_module
from uuid import uuid4

from django.apps import apps
from django.utils import timezone

from apps.core.models import AuditEntry
from apps.core.pages.chart import HEIGHT, LEAST_HEIGHT, count_by_hour, day_chart
from apps.environments.models import Run, RunTally
from apps.environments.tasks import expire_runs
from tests.support.rows import make_agent

NOW = datetime(2026, 3, 2, 12, 30, tzinfo=UTC)


def test_each_chosen_row_counts_in_its_own_hour_and_kind():
    entries = [(0, "read"), (30, "read"), (30, "write"), (31, "write"), (23 * 60 + 30, "read"), (23 * 60 + 31, "read")]
    for actor in ("chosen", "other"):
        AuditEntry.objects.bulk_create(
            AuditEntry(actor=actor, action=kind, at=NOW - timedelta(minutes=ago)) for ago, kind in entries
        )

    def chart(rows):
        return day_chart(count_by_hour(rows, "at", "action", NOW), ("write", "read"), NOW)

    titles = [bar.title for bar in chart(AuditEntry.objects.filter(actor="chosen")).bars]
    assert titles == ["13:00 UTC: 1 read", "11:00 UTC: 1 write", "12:00 UTC: 1 write", "12:00 UTC: 2 read"]
    assert chart(AuditEntry.objects.none()).bars == []


def test_the_chart_of_runs_follows_the_lists_filters_and_forgets_what_is_off_its_edge(console):
    hosts = {name: make_agent(name).host for name in ("web-1", "web-2")}
    now = timezone.now()
    for host, environment, source, state, hours_ago in [
        ("web-1", "blue", "trimtab", "unchanged", 0),
        ("web-1", "blue", "trimtab", "unchanged", 0),
        ("web-1", "blue", "trimtab", "failed", 3),
        ("web-2", "green", "puppet", "unchanged", 0),
        ("web-2", "green", "puppet", "failed", 25),
    ]:
        at = now - timedelta(hours=hours_ago)
        sort = {"environment": environment, "source": source, "state": state}
        Run.objects.create(report_id=uuid4(), host=hosts[host], finished_at=at, ordered_at=at, seconds=1, **sort)

    def bars(query):
        return [bar.title.partition(": ")[2] for bar in console.get(f"/runs/?{query}").context["chart"].bars]

    assert bars("") == bars("environment=blue&environment=green") == ["1 failed", "3 unchanged"]
    assert bars("environment=blue") == bars("source=trimtab") == bars("host=web-1") == ["1 failed", "2 unchanged"]
    assert bars("state=failed") == ["1 failed"]
    assert bars("state=no-such") == []

    expire_runs()
    assert sorted(RunTally.objects.values_list("runs", flat=True)) == [1, 1, 2]


def test_a_few_failures_show_among_many_runs_and_the_stack_keeps_its_height():
    hour = NOW.replace(minute=0, second=0, microsecond=0)
    chart = day_chart([(hour, "failed", 1), (hour, "unchanged", 20_000)], ("failed", "unchanged"), NOW)

    assert [bar.height for bar in chart.bars] == [LEAST_HEIGHT, HEIGHT - LEAST_HEIGHT]


def test_the_migration_tallies_the_last_day_as_new_runs_are_tallied():
    host, now = make_agent().host, timezone.now()
    for state, hours_ago in [("failed", 0), ("failed", 0), ("unchanged", 0), ("failed", 22)]:
        at = now - timedelta(hours=hours_ago)
        Run.objects.create(report_id=uuid4(), host=host, finished_at=at, ordered_at=at, seconds=1, state=state)
    tallies = RunTally.objects.values_list("hour", "runs", *RunTally.SORTED_BY)
    as_they_came = sorted(tallies.all())
    RunTally.objects.all().delete()

    import_module("apps.environments.migrations.0003_run_tallies").tally_the_last_day(apps, None)

    assert sorted(tallies.all()) == as_they_came
    assert len(as_they_came) == 3
