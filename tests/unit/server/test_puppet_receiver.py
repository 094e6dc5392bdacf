import signal
import subprocess
import zlib
from unittest.mock import Mock

import pytest
from django.test import Client

from apps.environments.models import Run
from apps.findings.models import Finding
from apps.puppet import tasks
from apps.puppet.models import UnreadableReport, WaitingReport
from apps.puppet.parsing import apart
from apps.puppet.reports import backlog, receiving, recording, unreadable
from tests.support.puppet_reports import ALIAS_BOMB, EXPECTED, NODE, SECRET, basic, fixture, report, with_diff
from tests.support.puppet_site import ROUTE, PuppetSite
from tests.support.rows import make_token

UNREADABLE = "/api/v1/puppet/unreadable-reports/"


@pytest.fixture
def puppet(clock):
    return PuppetSite(clock)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_real_report_gives_its_state_and_counts(puppet, api, name):
    expected = EXPECTED[name]

    puppet.send(fixture(name))

    (run,) = api.get(f"/api/v1/runs/?host={NODE}").json()["results"]
    counts = expected["events"] | {"skipped": expected["skipped_resources"], "unknown": int(name == "sensitive.yaml")}
    counts["pending"] = counts.pop("noop")
    assert (run["host"], run["environment"]) == (expected["host"], expected["environment"])
    assert (run["state"], run["counts"]) == (expected["suggested_state"], counts)
    assert (run["resources"], run["noop"]) == (expected["total_resources"], expected["noop"])
    stored = Run.objects.get()
    assert stored.pending_corrective == expected["noop_corrective_events"]
    assert sum(line["level"] == "err" for line in stored.logs) == expected["error_logs"]
    assert puppet.findings() == ([("run.failed", NODE)] if run["state"] == "failed" else [])


@pytest.mark.parametrize("route", [ROUTE, f"{ROUTE}/"])
def test_a_body_is_stored_before_it_is_read_and_deleted_after(puppet, route):
    assert puppet.post(fixture("mixed"), route).status_code == 202
    assert zlib.decompress(WaitingReport.objects.get().content).decode() == fixture("mixed")
    assert not Run.objects.exists()

    tasks.read_reports()

    assert (WaitingReport.objects.count(), Run.objects.count()) == (0, 1)


def test_only_a_token_for_reports_or_an_admin_may_post_and_the_first_can_read_nothing(api_as):
    def status(headers):
        return Client(headers=headers).post(ROUTE, report(), content_type="application/x-yaml").status_code

    others = [make_token(role="operator"), make_token(puppet="enc")]
    assert [status(each) for each in ({}, basic("wrong"), basic(""), {"Authorization": "Basic é"})] == [401] * 4
    assert [status(basic(token.secret)) for token in others] == [403, 403]
    assert (WaitingReport.objects.count(), UnreadableReport.objects.count()) == (0, 0)
    assert status(basic(make_token(role="admin").secret)) == 202
    writer = api_as(puppet="reports")
    assert {writer.get(f"/api/v1/{route}/").status_code for route in ("runs", "hosts", "puppet/nodes")} == {403}


def test_the_same_report_twice_is_one_run(puppet):
    body = report()
    puppet.send(body)
    puppet.send(body)
    assert Run.objects.count() == 1


def test_reports_out_of_order_leave_the_newest_as_the_state(puppet, api):
    puppet.run("corrective", ago=100)
    puppet.run("compile_failure", ago=300)
    puppet.run("intentional", ago=200)

    listed = api.get(f"/api/v1/runs/?host={NODE}").json()["results"]
    assert [run["state"] for run in listed] == ["corrective", "intentional", "failed"]
    assert (puppet.state(), puppet.findings()) == ("corrective", [])


@pytest.mark.parametrize("failure_began_ago", [0, 600])
def test_a_report_dated_in_the_future_hides_no_later_failure(puppet, api, failure_began_ago):
    puppet.send(report(time="9999-12-31T23:59:59-12:00"))
    puppet.run("compile_failure", ago=failure_began_ago)

    failure, misdated = api.get(f"/api/v1/runs/?host={NODE}").json()["results"]
    assert (failure["state"], puppet.findings()) == ("failed", [("run.failed", NODE)])
    assert "dated in the future" in misdated["warnings"][0]


def test_a_failure_dated_in_the_future_counts_until_a_newer_report_comes(puppet):
    puppet.run(ago=100)
    puppet.run("compile_failure", ago=-86400)
    puppet.run(ago=200)
    assert puppet.state() == "failed"

    puppet.run()
    assert puppet.state() == "unchanged"


@pytest.mark.parametrize(
    ("body", "reason"), [(ALIAS_BOMB, "aliases expanded"), ("hello", "not a Puppet report")], ids=["bomb", "text"]
)
def test_an_unreadable_body_is_kept_with_its_reason_until_it_is_dismissed(puppet, api_as, console_as, body, reason):
    operator, viewer = api_as("operator"), api_as("viewer")
    puppet.send(body)

    (post,) = viewer.get(UNREADABLE).json()["results"]
    assert reason in post["reason"]
    assert reason in Finding.objects.open().get(kind="source.unobserved", source="puppet").cause
    assert reason in console_as("viewer").get("/puppet/unreadable-reports/").text
    url = f"{UNREADABLE}{post['id']}/"
    assert (viewer.get(f"{url}body/").status_code, viewer.delete(url).status_code) == (403, 403)
    assert operator.get(f"{url}body/").text == body
    assert operator.delete(url).status_code == 204
    assert puppet.findings() == []


def test_unreadable_bodies_are_bounded_and_expire(puppet, monkeypatch):
    monkeypatch.setattr(unreadable, "MOST_KEPT", 2)
    for node in "abc":
        puppet.send(f"host: {node}\n")
    assert [post.node for post in UnreadableReport.objects.all()] == ["c", "b"]

    puppet.wait(8 * 86400)

    assert (UnreadableReport.objects.count(), puppet.findings()) == (0, [])


@pytest.mark.parametrize(
    ("limit", "status"), [("LARGEST_BODY", 413), ("MOST_WAITING", 503), ("MOST_WAITING_BYTES", 503)]
)
def test_a_refused_post_is_not_stored_but_is_shown(puppet, monkeypatch, limit, status):
    puppet.post(report())
    monkeypatch.setattr(receiving, limit, 1)

    assert puppet.post(report()).status_code == status

    assert (WaitingReport.objects.count(), UnreadableReport.objects.get().has_body) == (1, False)
    assert puppet.findings() == [("source.unobserved", "")]


def test_a_body_that_keeps_killing_the_worker_holds_up_no_other_and_is_set_aside(puppet, clock):
    puppet.post(report(host="fatal"))
    for attempt in range(backlog.MOST_ATTEMPTS):
        assert backlog.claim_next().node == "fatal"
        puppet.run()
        assert Run.objects.count() == attempt + 1
        clock.advance(backlog.CLAIM_SECONDS)

    tasks.read_reports()

    assert "never finished" in UnreadableReport.objects.get(node="fatal", has_body=True).reason
    assert not WaitingReport.objects.exists()


def test_a_report_that_is_being_read_when_the_server_stops_is_read_later(puppet, clock, monkeypatch):
    with monkeypatch.context() as stopping:
        stopping.setattr(apart, "LARGEST_READ_IN_PLACE", 0)
        stopping.setattr(subprocess, "run", Mock(side_effect=subprocess.CalledProcessError(-signal.SIGTERM, "")))
        puppet.run()
    assert (WaitingReport.objects.count(), UnreadableReport.objects.count()) == (1, 0)

    clock.advance(backlog.CLAIM_SECONDS)
    tasks.read_reports()

    assert puppet.state() == "unchanged"


def test_a_fault_of_the_server_loses_no_body_and_logs_none_of_it(puppet, monkeypatch, caplog):
    monkeypatch.setattr(recording, "note_corrections", lambda run, events: int(SECRET))

    puppet.send(fixture("mixed"))

    assert zlib.decompress(UnreadableReport.objects.get().content).decode() == fixture("mixed")
    assert (Run.objects.count(), "ValueError" in caplog.text, SECRET in caplog.text) == (0, True, False)


def test_a_viewer_sees_no_diff_value_or_log_anywhere(puppet, console_as):
    puppet.send(with_diff(puppet.dated("corrective")).replace("{sha256}1d59", SECRET))
    puppet.send(puppet.dated("failed_with_skipped").replace("/bin/false", SECRET).replace("notrun", SECRET))
    runs = [f"{prefix}/runs/{run.pk}/" for run in Run.objects.all() for prefix in ("", "/api/v1")]
    lists = ["/runs/", "/runs/?export=csv", "/api/v1/runs/", "/puppet/", "/puppet/?export=csv", "/api/v1/puppet/nodes/"]
    others = ["/", f"/hosts/{NODE}/", "/api/v1/findings/", Finding.objects.get().get_absolute_url()]
    viewer, operator = console_as("viewer"), console_as("operator")

    pages = {url: viewer.get(url) for url in (*runs, *lists, *others)}

    assert [url for url, page in pages.items() if page.status_code != 200 or SECRET in page.text] == []
    assert viewer.get(f"/api/v1/runs/?q={SECRET}").json()["count"] == 0
    assert viewer.get("/admin/environments/run/").status_code != 200
    assert all(SECRET in operator.get(url).text for url in runs)


def test_a_site_can_drop_diffs(puppet, settings):
    settings.PUPPET_KEEPS_DIFFS = False
    puppet.send(with_diff(fixture("corrective")))
    assert SECRET not in str(Run.objects.values().get())
