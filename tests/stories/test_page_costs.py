from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from apps.agents.models import Host
from apps.console import host_map, overview
from apps.core import filters, paging
from apps.core.models import AuditEntry
from apps.core.pages import base
from apps.environments.models import Admission, Rollout, Run
from apps.environments.revisions.storage import site_of
from apps.environments.views import environments
from apps.findings.actions import report
from apps.findings.models import Silence
from tests.support.addresses import addresses
from tests.support.large_fleet import Fleet, silence_hosts
from tests.support.rows import make_agent, make_agents, observation


def count_queries(client, path, **headers):
    queries = []
    with connection.execute_wrapper(lambda execute, sql, *rest: queries.append(sql) or execute(sql, *rest)):
        response = client.get(path, headers=headers)
    return response, len(queries)


def test_every_page_and_api_list_takes_a_fixed_number_of_queries(console):
    def queries():
        counts = {}
        site_of.cache_clear()
        for address in addresses():
            query = "?q=0" if address.name == "search" else ""
            response, counts[address.name] = count_queries(console, address.path + query)
            assert response.status_code == 200, address
            assert "---------" not in response.text, address  # Django's label for no choice; here to draw no page twice
        return counts

    Fleet(2, runs_a_host=2, suffix="-a")
    small = queries()
    Fleet(3, runs_a_host=3, suffix="-b")

    assert queries() == small
    assert {"overview", "host", "api:run-list", "api:finding-events"} < small.keys()


@pytest.fixture
def poll(console, clock, monkeypatch):
    """Polls as a browser does. Each page counts as a costly one, which takes the longest rest."""
    monkeypatch.setattr(base, "REST_FACTOR", 1e9)
    headers = {"HX-Request": "true"}

    def poll(path):
        response, queries = count_queries(console, path, **headers)
        headers[base.SEEN_HEADER] = response[base.SEEN_HEADER]
        return response.status_code, queries, response.text

    return poll


def test_a_resting_page_is_not_drawn_and_catches_up_when_its_rest_ends(poll, clock):
    poll("/")
    make_agent("newcomer")

    assert poll("/") == (204, 5, "")  # the session, the user, the pulses, and two for the findings
    clock.advance(base.LONGEST_REST + 1)
    assert "newcomer" in poll("/")[2]
    clock.advance(base.LONGEST_REST + 1)
    assert poll("/")[0] == 204
    assert poll("/")[:2] == (204, 5)


@pytest.mark.parametrize("path", ["/", "/findings/", "/hosts/web-1/"])
def test_no_change_in_a_finding_waits_for_a_rest_to_end(poll, clock, path):
    make_agent("web-1")
    poll(path)

    report("test", [observation()])
    assert "It is refused." in poll(path)[2]
    clock.advance(1)
    report("test", [replace(observation(), remedy="Another remedy.")])  # this makes no event
    assert poll(path)[1] > 4
    report("test", [])
    status, _, text = poll(path)
    assert (status, "<p>It is refused.</p>" in text) == (200, False)


def test_other_filters_or_a_garbled_header_end_a_rest(poll, console):
    make_agent()
    poll("/agents/")

    assert "Nothing matches" in poll("/agents/?q=absent")[2]
    for header in ("x", "a b c", "a b nan"):
        assert console.get("/agents/", headers={"HX-Request": "true", base.SEEN_HEADER: header}).status_code == 200


@pytest.mark.parametrize("order", [["name"], ["-name"], ["address"], ["-address", "-pk"]])
def test_pages_read_from_either_end_hold_each_row_once_and_in_order(order):
    make_agents(11)  # with one address, so that all tie on it
    hosts = Host.objects.in_service().with_status()

    pages = paging.KeysFirstPaginator(hosts.order_by(*order), 3)

    assert [host for page in pages for host in page] == list(hosts.order_by(*order, "pk"))


@pytest.mark.parametrize(("order", "size"), [("pk", 3), ("-pk", 3), ("-pk", 11), ("-pk", 100)])
def test_a_row_that_comes_after_the_count_pushes_no_other_out(order, size):
    make_agents(11)
    hosts = Host.objects.order_by(order)
    pages = paging.KeysFirstPaginator(hosts, size)
    assert pages.count == 11

    make_agent("newcomer")

    read = [pages.page(1)]
    while read[-1].has_next():
        read.append(pages.page(read[-1].next_page_number()))
    assert [host for page in read for host in page] == list(hosts)


def test_a_long_history_is_counted_only_so_far_and_can_still_be_read_to_its_end(api, console, monkeypatch):
    monkeypatch.setattr(paging, "MOST_COUNTED", 100)
    AuditEntry.objects.bulk_create(AuditEntry(action="old", target=number) for number in range(230))
    make_agents(101)

    pages = [api.get("/api/v1/audit/?action=old&page_size=60").json()]
    while pages[-1]["next"]:
        pages.append(api.get(pages[-1]["next"]).json())
    assert [page["count"] for page in pages] == [None, None, None, 230]
    assert [row["target"] for page in pages for row in page["results"]] == [str(n) for n in reversed(range(230))]
    assert api.get("/api/v1/audit/?action=old&page_size=60&page=last").json() == pages[-1]
    assert api.get(f"/api/v1/audit/?page={10**30}").status_code == 404
    assert api.get("/api/v1/hosts/").json()["count"] == 101  # not history

    first, last = (console.get(f"/audit/?action=old&page={page}").text for page in (1, "last"))
    assert "More than 100 rows" in first
    assert "Page 1<" in first
    assert "page=last" in first
    assert all("Page 1<" in console.get(f"/audit/?action=old&page={odd}").text for odd in (0, -1, "x"))
    assert ">230 rows" in last
    assert "Page 5 of 5" in last


@pytest.mark.parametrize("few", [0, 1000])
def test_a_search_ignores_case_and_takes_wildcards_as_text_however_many_match(api, monkeypatch, few):
    monkeypatch.setattr(filters, "FEW_MATCHES", few)
    for reason in ("Disk 100% full", "disk_1 in Zürich", "disks"):
        Silence.objects.create(host="db-*", ends_at=timezone.now() + timedelta(hours=1), reason=reason)

    def found(words):
        return sorted(row["reason"] for row in api.get("/api/v1/silences/", {"q": words}).json()["results"])

    assert len(found("DISK")) == 3
    assert found("%") == found("FULL disk") == ["Disk 100% full"]
    assert found("k_") == found("zür") == found("RICH") == ["disk_1 in Zürich"]


def test_the_api_lists_images_by_format(api):
    Fleet(2, runs_a_host=1)

    assert [api.get("/api/v1/images/", {"format": each}).json()["count"] for each in ("raw", "qcow2")] == [1, 0]


def test_runs_are_found_by_host_environment_revision_and_failure(api):
    Fleet(8, runs_a_host=1)
    revision = Run.objects.own()[0].short_revision

    def found(words):
        return sorted(int(run["host"][4:9]) for run in api.get("/api/v1/runs/", {"q": words}).json()["results"])

    assert (found("WEB-00003"), found("stag"), found("no space"), found("absent")) == ([3], [7], [1], [])
    assert (found(revision), found("production 00007")) == (list(range(8)), [])
    assert Run.objects.environment_names() == ["production", "staging"]


def test_a_large_fleets_map_counts_every_host_and_draws_the_worst(console, monkeypatch):
    monkeypatch.setattr(host_map, "MOST_CELLS", 5)
    monkeypatch.setattr(host_map, "MOST_TROUBLED", 2)
    Fleet(7, runs_a_host=1)
    silence_hosts(3)

    (region,) = console.get("/").context["regions"]

    assert [(each.status, each.count) for each in region.shares] == [("silent", 3), ("degraded", 1), ("healthy", 3)]
    assert region.cells == [(f"web-0000{number}.example.org", "silent") for number in (4, 5)]


def test_the_overview_puts_the_quiet_findings_of_each_cause_last(console):
    front = {"labels": {"tier": "front"}}
    partly = [observation("a", group="partly", **front), observation("b", group="partly")]
    report("test", [*partly, observation("c", group="wholly", **front), observation("d", group="wholly", **front)])
    Silence.objects.create(ends_at=timezone.now() + timedelta(hours=1), **front)

    groups = console.get("/").context["groups"]

    assert [(group.title, group.is_quiet) for group in groups] == [
        ("Zombie service: b on web-1", False),
        ("Zombie service: a on web-1", True),
        ("Zombie service: c on web-1 and 1 more", True),
    ]


def test_the_overview_counts_each_kind_once_it_cannot_list_every_cause(console, monkeypatch):
    report("test", [observation("a"), observation("b")])
    assert "By kind" not in console.get("/").text

    monkeypatch.setattr(overview, "MOST_GROUPS", 1)
    page = console.get("/")

    assert "By kind" in page.text
    assert page.context["kinds"] == [("critical", "service.zombie", 2)]


def test_a_large_rollout_counts_every_host_and_lists_those_that_it_waits_for(console, monkeypatch):
    monkeypatch.setattr(environments, "HOSTS_SHOWN", 1)
    Fleet(4, runs_a_host=1)
    last = Admission.objects.filter(rollout=Rollout.objects.filter(environment__name="production")[0]).last()
    Admission.objects.filter(pk=last.pk).update(outcome="waiting")
    Rollout.objects.filter(pk=last.rollout_id).update(state="rolling", completed_at=None)

    page = console.get(last.rollout.get_absolute_url())

    assert [(each["shown"], each["count"]) for each in page.context["batches"]] == [("passed", 3), ("waiting", 1)]
    assert list(page.context["admissions"]) == [last]
    assert "3 more" in page.text


def test_a_number_has_separators_on_a_page_and_none_in_csv(console):
    Fleet(2, runs_a_host=1)

    assert "100,000" in console.get("/tenants/").text
    assert ",100000," in console.get("/tenants/?export=csv").text
