from apps.findings.actions import report
from apps.findings.models import Finding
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
