"""Every console page and API list on a large fleet, with each filter, some searches and each sort.

    .venv/bin/python -m benchmarks.page_speed [--hosts N] [--silent N] [--only REGEX] [--database URL] [--queries]

Set TRIMTAB_TEST_STACK=production for PostgreSQL. Requests go through all of Django, in this process, with no socket.
Exits 1 if one takes longer than the target.
"""

import argparse
import contextlib
import gc
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import django
from django.core.management import call_command
from django.db import connection, transaction
from django.test import Client
from django.test.utils import CaptureQueriesContext

from project.commands.web import GC_THRESHOLDS
from tests.support.stack import PRODUCTION, Postgres

TARGET_MS = 300
SEARCHES = ("web", "web-00042", "no-such-thing", "app production")
USER = "page-speed"
POLL_SECONDS, POLLS = 2, 15


@dataclass(frozen=True)
class Timing:
    url: str
    ms: float
    cpu_ms: float
    queries: list[dict[str, str]]


@contextlib.contextmanager
def scratch_install(url: str | None) -> Iterator[None]:
    """Sets Django up on that database, or on a new one."""
    with contextlib.ExitStack() as stack:
        if PRODUCTION and not url:
            url = stack.enter_context(contextlib.contextmanager(Postgres.running)()).fresh_url()
        data = stack.enter_context(tempfile.TemporaryDirectory())
        os.environ |= {"TRIMTAB_DATA": data, "DJANGO_SETTINGS_MODULE": "project.settings"}
        os.environ["TRIMTAB_DATABASE_URL"] = url or ""
        os.environ["TRIMTAB_SECRET_KEY"] = "the same each time, so that a filled database opens again"
        django.setup()
        stack.callback(connection.close)
        yield


def prepare(hosts: int, days: int = 1) -> None:
    from apps.access.models import User
    from apps.agents.models import Host
    from tests.support.large_fleet import Fleet

    call_command("migrate", verbosity=0, skip_checks=True)
    if User.objects.filter(username=USER).exists():
        return
    if User.objects.exists() or Host.objects.exists():
        sys.exit("This database is in use. Name an empty one, or one that this benchmark has filled.")
    with transaction.atomic():
        User.objects.create(username=USER, role="admin", password="!")
        Fleet(hosts, runs_a_host=48 * days).add_earlier_days(days - 1)
    if connection.vendor == "postgresql":
        connection.cursor().execute("VACUUM ANALYZE")  # as autovacuum would have


def variants(address: Any) -> Iterator[dict[str, str]]:
    """The query strings to try. Filters and sorts come from the view, so a new one is timed too."""
    yield {}
    view, is_api = address.view, address.name.startswith("api:")
    if is_api and not address.name.endswith("-list"):
        return  # it is about one row
    filters = getattr(view, "filters", None) or getattr(view, "filterset_class", None)
    if filters or address.name == "search":
        yield from ({"q": words} for words in SEARCHES)
    if is_api:
        sorts = [("ordering", field) for field in getattr(view, "ordering_fields", None) or ()]
    elif filters:
        sorts = [("sort", column.sort) for column in view().columns if column.sort]
    else:
        return
    yield {"page": "last"}
    yield from ({name: sign + field} for name, field in sorts for sign in ("", "-"))
    typed = {"host": "web-00042.example.org", "label": "zone=a", "corrected": "/etc/motd", "name": "os.id"}
    for name, each in filters.base_filters.items() if filters else ():
        if choices := [str(value) for value, _ in getattr(each.field, "choices", ())]:
            yield from ({name: value} for value in choices[:6])
        elif name in typed:
            yield {name: typed[name]}


def cpu_seconds() -> float:
    """Of this process and, if it is on this machine, of its PostgreSQL backend."""
    used = time.process_time()
    if connection.vendor == "postgresql":
        with contextlib.suppress(OSError):
            used += int(Path(f"/proc/{connection.connection.info.backend_pid}/schedstat").read_text().split()[0]) / 1e9
    return used


def get(client: Client, url: str, headers: dict[str, str] | None = None) -> tuple[Timing, Any]:
    with CaptureQueriesContext(connection) as captured:
        began, used = time.perf_counter(), cpu_seconds()
        response = client.get(url, headers=headers)
        ms, cpu_ms = (time.perf_counter() - began) * 1000, (cpu_seconds() - used) * 1000
    if response.status_code not in (200, 204):
        sys.exit(f"{url} answered {response.status_code}.")
    return Timing(url, ms, cpu_ms, captured.captured_queries), response


def judged_by(arguments: argparse.Namespace) -> Callable[[Timing], float]:
    return attrgetter("cpu_ms" if arguments.by_cpu else "ms")


def time_all(client: Client, chosen: list[Any], arguments: argparse.Namespace) -> list[Timing]:
    print(f"{'ms':>5} {'CPU':>5} {'queries':>7}  {'slowest: ms':>11} {'CPU':>5}")
    timings, cost = [], judged_by(arguments)
    for address in chosen:
        client.get(address.path)  # templates are compiled once
        urls = [f"{address.path}?{urlencode(query)}".rstrip("?") for query in variants(address)]
        tries = [sorted((get(client, url)[0] for _ in range(arguments.rounds)), key=cost) for url in urls]
        medians = [each[len(each) // 2] for each in tries]
        plain, slowest = medians[0], max(medians, key=cost)
        figures = (
            f"{plain.ms:5.0f} {plain.cpu_ms:5.0f} {len(plain.queries):7}  {slowest.ms:11.0f} {slowest.cpu_ms:5.0f}"
        )
        print(figures, slowest.url, flush=True)
        timings += medians
    return timings


def time_polls(client: Client, chosen: list[Any]) -> None:
    """As open consoles do, while services' checks change elsewhere in the fleet."""
    from apps.core.changes import touch, writing
    from apps.core.pages.base import SEEN_HEADER, LivePage
    from apps.services.models import Service

    def poll(path: str) -> Timing:
        timing, response = get(client, path, {"HX-Request": "true", SEEN_HEADER: seen.get(path, "")})
        seen[path] = response[SEEN_HEADER]
        return timing

    seen: dict[str, str] = {}
    polls: dict[str, list[Timing]] = {each.path: [] for each in chosen if issubclass(each.view, LivePage)}
    for path in polls:
        poll(path)
    services = iter(Service.objects.order_by("-pk")[: 20 * POLL_SECONDS * POLLS])
    for _ in range(POLLS if polls else 0):
        due = time.monotonic() + POLL_SECONDS
        for _ in range(20 * POLL_SECONDS):
            with writing():
                service = next(services)
                service.status = "warning" if service.status == "passing" else "passing"
                service.save(update_fields=["status"])
                touch(f"catalog/service/{service.name_key}")
        for path, timings in polls.items():
            timings.append(poll(path))
        time.sleep(max(0, due - time.monotonic()))
    print(f"\nCPU ms of a poll, every {POLL_SECONDS} s, at 20 changes a second\n{'least':>6} {'mean':>6}")
    for path, timings in polls.items():
        costs = [timing.cpu_ms for timing in timings]
        print(f"{min(costs):6.1f} {statistics.mean(costs):6.1f}  {path}")


def measure(arguments: argparse.Namespace) -> int:
    from apps.access.models import User
    from tests.support.addresses import addresses
    from tests.support.large_fleet import silence_hosts

    client = Client()
    client.force_login(User.objects.get(username=USER))
    chosen = [address for address in addresses() if re.search(arguments.only, address.path)]
    gc.freeze()  # as the web process has it
    gc.set_threshold(*GC_THRESHOLDS)
    timings = time_all(client, chosen, arguments)
    if arguments.silent:
        print(f"\nWith {arguments.silent} hosts silent")
        with transaction.atomic():
            silence_hosts(arguments.silent)
            changed = [each for each in chosen if each.name in ("overview", "findings", "hosts", "environment")]
            timings += time_all(client, changed, arguments)
            transaction.set_rollback(True)
    if arguments.polls:
        time_polls(client, chosen)
    cost = judged_by(arguments)
    slow = [timing for timing in timings if cost(timing) > TARGET_MS]
    median = statistics.median(map(cost, timings))
    print(f"\n{len(timings)} requests on {connection.vendor}: median {median:.0f} ms, {len(slow)} over {TARGET_MS} ms.")
    for timing in slow:
        print(f"{timing.ms:5.0f} ms, {timing.cpu_ms:5.0f} of CPU: {timing.url}")
        for query in timing.queries if arguments.queries else ():
            if float(query["time"]) > 0.1:
                sql = re.sub(r'(\S+\."\w+", ){3,}', "..., ", query["sql"])
                print(f"        {query['time']} s: {sql[:600]}")
    return int(bool(slow))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--silent", type=int, default=3000, help="how many fall silent for a second look")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many requests")
    parser.add_argument("--only", default="", help="the paths to time")
    parser.add_argument("--database", help="an empty database to fill and keep, or one that was kept")
    parser.add_argument("--no-polls", dest="polls", action="store_false")
    parser.add_argument("--by-cpu", action="store_true", help="judge by CPU time, on a busy machine")
    parser.add_argument("--queries", action="store_true", help="show the slow queries of slow requests")
    arguments = parser.parse_args()
    with scratch_install(arguments.database):
        prepare(arguments.hosts)
        return measure(arguments)


if __name__ == "__main__":
    sys.exit(main())
