from datetime import timedelta

import pytest

from apps.core.actor import SYSTEM
from apps.core.models import Pulse
from apps.findings.actions import mute, report
from apps.findings.briefs import open_briefs
from apps.findings.groups import loud_then_quiet
from apps.findings.kinds import Kind
from apps.findings.models import Finding, Quiet, Silence
from tests.support.rows import observation


def test_a_recurrence_is_the_same_finding_with_its_history_and_needs_a_new_acknowledgement(api):
    report("a", [observation()])
    url = f"/api/v1/findings/{Finding.objects.get().pk}/"
    assert api.post(url + "acknowledge/").json()["acknowledged_at"]
    assert api.post(url + "mute/", {"seconds": 600}).json()["muted_until"]
    report("a", [observation(cause="It is still refused.")])
    report("a", [])
    assert api.post(url + "acknowledge/").status_code == 409

    report("a", [observation()])

    finding = api.get(url).json()
    assert (finding["state"], finding["occurrences"], finding["acknowledged_at"]) == ("open", 2, None)
    assert finding["muted_until"]
    timeline = [event["kind"] for event in reversed(api.get(url + "events/").json()["results"])]
    assert timeline == ["opened", "acknowledged", "muted", "changed", "resolved", "opened"]


def test_a_report_resolves_only_within_its_scope():
    report("a", [observation("one")])
    report("b", [observation("two")])

    report("a", [])

    assert Finding.objects.open().get().subject == "two"


def test_a_whole_cause_is_acknowledged_at_once(api):
    report("a", [observation("one", group="same"), observation("two", group="same"), observation("three")])

    api.post(f"/api/v1/findings/{Finding.objects.get(subject='one').pk}/acknowledge-group/")

    assert Finding.objects.get(acknowledged_at=None).subject == "three"


def test_the_list_filters_as_documented(api):
    report("a", [observation("one"), observation("two", host="db-1")])
    report("a", [observation("two", host="db-1")])

    def subjects(query):
        return sorted(each["subject"] for each in api.get(f"/api/v1/findings/?{query}").json()["results"])

    assert subjects("state=open&kind=&host=") == subjects("host=db-1") == subjects("q=TWO+db") == ["two"]
    assert subjects("state=open&state=resolved") == subjects("kind=service.zombie") == ["one", "two"]
    assert "state" in api.get("/api/v1/findings/?state=opne").json()


def test_an_end_without_a_cure_is_not_shown_as_resolved(api, console):
    report("a", [observation("cured"), observation("removed"), observation("open")])
    report("a", [observation("open")], lambda finding: "It was removed." * (finding.subject == "removed"))

    listed = api.get("/api/v1/findings/").json()["results"]
    assert {each["subject"]: each["cured"] for each in listed} == {"open": None, "cured": True, "removed": False}
    page = console.get(Finding.objects.get(subject="removed").get_absolute_url()).text
    assert "Ended without a cure" in page
    assert "resolved" not in page.lower()


@pytest.mark.parametrize("how", ["silenced", "muted"])
@pytest.mark.parametrize("acknowledged", ["a-planned", "b-crashed"])
def test_a_quiet_finding_neither_leads_a_loud_one_nor_shares_its_acknowledgement(
    api, console, clock, how, acknowledged
):
    report("a", [observation(host, Kind.AGENT_SILENT, "silence", host=host) for host in ("a-planned", "b-crashed")])
    later = clock.now + timedelta(hours=1)
    if how == "silenced":
        Silence.objects.create(host="a-planned", starts_at=clock.now, ends_at=later)
    else:
        mute(Finding.objects.get(host="a-planned"), later, actor=SYSTEM)

    groups = console.get("/").context["groups"]
    api.post(f"/api/v1/findings/{Finding.objects.get(host=acknowledged).pk}/acknowledge-group/")

    assert [(group.lead.host, group.is_quiet) for group in groups] == [("b-crashed", False), ("a-planned", True)]
    assert Finding.objects.exclude(acknowledged_at=None).get().host == acknowledged


def test_an_acknowledged_finding_does_not_lead_a_new_one(api):
    report("a", [observation(host, Kind.AGENT_SILENT, "silence", host=host) for host in ("a-known", "b-crashed")])
    api.post(f"/api/v1/findings/{Finding.objects.get(host='a-known').pk}/acknowledge/")

    (group,) = loud_then_quiet(open_briefs(), Quiet())

    assert (group.lead.host, group.is_acknowledged) == ("b-crashed", False)


def test_an_empty_list_is_good_news_only_while_trimtab_can_see(api, console):
    assert api.get("/api/v1/findings/").json()["cannot_tell"] == ""
    assert "Nothing is wrong" in console.get("/findings/").text

    Pulse.objects.filter(process="beat").delete()

    listed, page = api.get("/api/v1/findings/?state=open").json(), console.get("/findings/").text
    assert (listed["count"], listed["cannot_tell"].startswith("No pulse from the beat")) == (0, True)
    assert ("Nothing is wrong" in page, "Cannot tell. No finding is open" in page) == (False, True)
