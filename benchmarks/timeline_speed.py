"""Timelines, findings' pages and periods of the histories, on a fleet with 30 days behind it.

    .venv/bin/python -m benchmarks.timeline_speed [--hosts N] [--database URL] [--plans]

Set TRIMTAB_TEST_STACK=production for PostgreSQL. Requests go through all of Django, in this process, with no socket.
Exits 1 if one takes longer than the target.
"""

import argparse
import gc
import statistics
import sys
import time
from collections.abc import Iterator

from django.db import connection
from django.test import Client

from benchmarks.page_speed import TARGET_MS, USER, Timing, get, judged_by, prepare, scratch_install

DAYS = 30
# By their place in `large_fleet.Fleet`.
HOSTS = {
    "Two agents that correct something at every run, and guests": 0,
    "Every run fails": 1,
    "A check that flaps each minute": 3,
    "An ordinary host": 4,
}


def urls_of_host(place: int) -> Iterator[str]:
    from apps.agents.models import Host
    from apps.findings.models import Finding
    from apps.services.models import Service

    host = Host.objects.order_by("pk")[place]
    queries = ("", "?since=2h", "?since=21d&until=20d", "?kind=run", "?page=last")
    yield from (f"/api/v1/hosts/{host}/timeline/{query}" for query in queries)
    yield f"/hosts/{host}/timeline/"
    service = Service.objects.filter(host=host).latest("pk")
    yield from (f"/api/v1/services/{service.pk}/timeline/", service.get_absolute_url())
    for finding in Finding.objects.filter(host=host.name)[:1]:
        yield from (f"/api/v1/findings/{finding.pk}/", finding.get_absolute_url())


def urls_of_histories() -> Iterator[str]:
    for history in ("runs", "check-changes", "audit", "findings", "deliveries", "rollouts"):
        yield from (f"/api/v1/{history}/?{query}" for query in ("since=2h", "until=20d"))


def show_plans(timing: Timing) -> None:
    """Of the three slowest queries."""
    for query in sorted(timing.queries, key=lambda each: -float(each["time"]))[:3]:
        with connection.cursor() as cursor:
            plan = cursor.execute(f"{connection.ops.explain_query_prefix()} {query['sql']}").fetchall()
        print(f"      {query['time']} s", *(row[-1][:150] for row in plan), sep="\n        ")


def measure(arguments: argparse.Namespace) -> int:
    from apps.access.models import User

    client, cost, costs = Client(), judged_by(arguments), []
    client.force_login(User.objects.get(username=USER))
    gc.freeze()  # as the web process has it
    groups = {title: urls_of_host(place) for title, place in HOSTS.items()} | {"The whole fleet": urls_of_histories()}
    for title, urls in groups.items():
        print(f"\n{title}\n{'ms':>5} {'CPU':>5} {'queries':>7}")
        for url in urls:
            timing = sorted((get(client, url)[0] for _ in range(3)), key=cost)[1]
            print(f"{timing.ms:5.0f} {timing.cpu_ms:5.0f} {len(timing.queries):7}  {url}", flush=True)
            costs.append(cost(timing))
            if arguments.plans and (cost(timing) > TARGET_MS / 2 or url.endswith("/timeline/")):
                show_plans(timing)
    slow = sum(each > TARGET_MS for each in costs)
    figures = f"median {statistics.median(costs):.0f} ms, slowest {max(costs):.0f} ms, {slow} over {TARGET_MS} ms"
    print(f"\n{len(costs)} requests on {connection.vendor}: {figures}.")
    return int(bool(slow))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--database", help="an empty database to fill and keep, or one that was kept")
    parser.add_argument("--by-cpu", action="store_true", help="judge by CPU time, on a busy machine")
    parser.add_argument("--plans", action="store_true", help="show the plans of the slowest queries")
    arguments = parser.parse_args()
    with scratch_install(arguments.database):
        from apps.core.models import AuditEntry
        from apps.environments.models import Run
        from apps.services.models import CheckChange

        began = time.monotonic()
        prepare(arguments.hosts, DAYS)
        sizes = (
            f"{each.objects.count():,} {each._meta.verbose_name_plural}" for each in (Run, CheckChange, AuditEntry)
        )
        print(f"Ready in {time.monotonic() - began:.0f} s: {', '.join(sizes)}")
        return measure(arguments)


if __name__ == "__main__":
    sys.exit(main())
