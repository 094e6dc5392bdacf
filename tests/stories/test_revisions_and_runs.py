import base64
import uuid

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from apps.agents.actions import retire_host
from apps.core.actor import SYSTEM
from apps.environments.models import Blob, Revision, Rollout, Run
from apps.environments.runs import reports
from apps.findings.models import Finding
from apps.services.models import Service
from tests.support.rows import report_in_full, say_hello, service_report
from tests.support.sites import event, motd
from trimtab_agent.shared import runs

pytestmark = pytest.mark.both_stacks

URL = "/api/v1/environments/"


def pushing(files, **fields):
    return {"files": {path: base64.b64encode(content).decode() for path, content in files.items()}, **fields}


def open_findings():
    return sorted(Finding.objects.open().values_list("kind", "subject"))


@pytest.fixture
def host(site):
    site.push("good")
    return site.add()[0]


def test_a_push_makes_the_environment_and_the_same_folder_again_changes_nothing(api_as):
    deployer = api_as(deploys=["new"])
    first, again = (deployer.post(f"{URL}new/revisions/", pushing(motd("a"), message="100% <b>")) for _ in range(2))

    assert (first.status_code, again.status_code, first.json()["state"]) == (201, 200, "complete")
    assert deployer.get(f"{URL}new/").json()["revision"] == again.json()["revision"] == Revision.objects.get().pk
    assert deployer.post(f"{URL}other/revisions/", pushing(motd("a"))).status_code == 403
    assert api_as("operator").post(f"{URL}new/revisions/", pushing(motd("b"))).status_code == 403


def test_a_push_may_be_larger_than_djangos_limit_on_bodies(api, settings):
    large = bytes(settings.DATA_UPLOAD_MAX_MEMORY_SIZE + 1)
    response = api.post(f"{URL}new/revisions/", pushing(motd("a") | {"files/large": large}))

    assert response.status_code == 201, response.text
    assert Blob.read(Revision.objects.get().files["files/large"]) == large


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (pushing({"site.yaml": b"resources:\n  - {type: file, path: /a, mod: 644%s}\n"}), "site.yaml:2"),
        (pushing(motd("a") | {"../x": b""}), "../x"),
        ({"files": {"site.yaml": "not base64!"}}, "cannot be used"),
        ({"files": {}, "mesage": ""}, "mesage"),
    ],
    ids=["unknown key", "path", "encoding", "field"],
)
def test_a_bad_push_names_the_cause_and_the_live_revision_stays(site, api, body, words):
    live = site.push("good").revision_id
    response = api.post(f"{URL}prod/revisions/", body)

    assert (response.status_code, words in response.text) == (400, True), response.text
    assert (api.get(f"{URL}prod/").json()["revision"], Revision.objects.count()) == (live, 1)


def test_a_deploy_token_promotes_only_from_its_own_environments(site, api_as):
    site.push("old")
    wish = {"revision": site.push("tried", "staging").short_revision}

    assert api_as(deploys=["prod"]).post(f"{URL}prod/promote/", wish).status_code == 400
    promoted = api_as(deploys=["prod", "staging"]).post(f"{URL}prod/promote/", wish).json()
    assert (promoted["environment"], promoted["revision"][:12]) == ("prod", wish["revision"])


def test_a_diff_shows_changes_to_operators_and_nothing_that_is_sensitive(site, api, api_as, console, console_as):
    def revision(word, secret_file):
        manifest = (
            "resources:\n"
            f"  - {{type: file, path: /a, content: open-{word}}}\n"
            f"  - {{type: file, path: /b, content: secret-{word}, sensitive: true}}\n"
            f"  - {{type: file, path: /c, source: {secret_file}, sensitive: true}}\n"
        )
        return {
            "site.yaml": manifest.encode(),
            f"files/{secret_file}": b"secret-key",
            "files/logo": b"\0" + word.encode(),
        }

    site.push(revision("one", "key"))
    rollout = site.push(revision("two", "renamed") | {"files/copy": b"secret-key"})
    url = f"/api/v1/rollouts/{rollout.pk}/diff/"

    for text in (api.get(url).text, console.get(rollout.get_absolute_url()).text):
        assert ("open-one" in text, "open-two" in text, "not text" in text, "secret-" in text) == (
            True,
            True,
            True,
            False,
        )
    assert api_as("viewer").get(url).status_code == 403
    assert "open-two" not in console_as("viewer").get(rollout.get_absolute_url()).text


def test_a_run_is_stored_once_with_its_counts_and_its_values_are_for_operators(host, api, api_as, console_as):
    events = (event(change="both", diff="-hunter2\0"), event(change="adopted", before={"a\0": 1}), event("pending"))
    key = uuid.uuid4()
    for _ in range(2):
        host.report(events, id=key, finished=2**34)

    newest, _ = api.get("/api/v1/runs/?host=host-00").json()["results"]
    assert newest["state"] == "corrective"
    assert newest["counts"] == {
        "corrective": 1,
        "intentional": 1,
        "pending": 1,
        "failed": 0,
        "unknown": 0,
        "skipped": 0,
    }
    assert Run.objects.first().finished_at.year < 2500
    for role, shown in (("viewer", False), ("operator", True)):
        assert ("hunter2" in api_as(role).get(f"/api/v1/runs/{newest['id']}/").text) == shown
        assert ("hunter2" in console_as(role).get(f"/runs/{newest['id']}/").text) == shown


def test_a_failed_run_is_a_finding_that_a_preview_by_hand_does_not_cure(host):
    host.report(error="The plugin failed.")
    assert open_findings() == [("run.failed", "host-00")]
    host.run(noop=True)
    assert len(open_findings()) == 1

    host.run()
    assert open_findings() == []


def test_three_corrections_in_ten_runs_are_drift(host, api):
    def corrected(times):
        for _ in range(times):
            host.report([event(change="corrective"), event(change="corrective"), event("pending", "corrective", "/b")])

    corrected(2)
    assert open_findings() == []
    corrected(1)
    assert open_findings() == [("run.drift", "file:/etc/motd")]
    assert [(each["path"], each["times"], each["hosts"]) for each in api.get("/api/v1/drift/").json()["results"]] == [
        ("/etc/motd", 3, 1)
    ]
    for _ in range(7):
        host.report()
    assert len(open_findings()) == 1
    host.report()
    assert open_findings() == []


def test_a_live_agent_whose_runs_stop_is_not_left_with_its_last_state(site, host, api):
    reports.take_state(host.agent, runs.ConfigState(runs.Pause(site.clock.now.timestamp() + 7200, "hotfix")))
    site.step(7000)
    assert (open_findings(), api.get("/api/v1/hosts/host-00/configuration/").json()["state"]) == ([], "paused")

    site.step(5000)
    assert open_findings() == [("run.failed", "host-00")]
    assert api.get("/api/v1/hosts/host-00/configuration/").json()["state"] == "overdue"
    host.run()
    assert open_findings() == []


@pytest.mark.parametrize("words", ["retired", "--configure"])
def test_a_failure_that_ends_without_a_cure_says_so(site, host, words):
    host.report(error="It failed.", loop=("a", "b", "a"))
    assert [kind for kind, _ in open_findings()] == ["environment.loop", "run.failed"]
    site.hosts.clear()
    if words == "retired":
        retire_host(host.host, actor=SYSTEM)
    else:
        say_hello(host.agent.pk, run=2)
    site.step(31)

    assert (open_findings(), words in Finding.objects.first().resolution) == ([], True)


def test_an_environment_grants_the_services_of_its_catalog_and_no_others(site, host):
    def syncs(seq, *names):
        report_in_full(host.agent, *map(service_report, names), seq=seq)
        return dict(Service.objects.values_list("name", "sync"))

    site.push({"site.yaml": b"resources:\n  - {type: catalog_service, name: web, port: 80}\n"})
    site.settle()
    assert syncs(1, "web", "db") == {"web": "in_sync", "db": "zombie"}

    site.push("none")
    host.ask()
    assert syncs(2, "web") == {"web": "in_sync"}  # until the run has had its chance to remove it
    host.run()
    assert Service.objects.get().sync == "unauthorized"


def test_facts_can_be_searched(host, api, console):
    host.facts = {"os": {"id": "debian"}, "addresses": ["192.0.2.1", "192.0.2.2"], "virtual": True, "odd\0": "\0"}
    host.run()

    assert api.get("/api/v1/facts/?name=virtual").json()["results"] == [
        {"host": "host-00", "name": "virtual", "value": "true"}
    ]
    assert [dict(row["cells"])["Value"].text for row in console.get("/facts/?q=addr+2.2").context["rows"]] == [
        "192.0.2.2"
    ]


def test_the_forms_save_what_was_typed(site, console):
    typed = {"name": "lab", "run_seconds": 60, "soak_seconds": 0, "open_to_claims": "on", "variables": '{"a": 1}'}
    assert console.post("/new-environment/", typed | {"variables": '{"a b": 1}'}).status_code == 400
    console.post("/new-environment/", typed)
    console.post("/rules/new/", {"environment": site.push("a", "lab").environment_id, "facts": "os.id = debian"})
    console.post(f"/rollouts/{site.push('b').pk}/promote/", {"environment": "lab"})

    rollout = Rollout.objects.first()
    assert (str(rollout.environment), rollout.variables, rollout.message) == ("lab", {"a": 1}, "From prod")
    assert (rollout.environment.setup.run_seconds, rollout.environment.rules.get().facts) == (60, {"os.id": "debian"})


def test_the_lists_take_a_fixed_number_of_queries(site, console):
    lists = ["environments", "rollouts", "runs", "facts", "rules"]

    def queries(name):
        rollout = site.push(name, name)
        (host,) = site.add(environment=name)
        host.facts = {"a": name}
        host.events = lambda _: [event(change="corrective")]
        host.run()
        rollout.environment.rules.create(position=1, name=name)
        with CaptureQueriesContext(connection) as captured:
            for path in (*(f"{api}/{each}/" for each in lists for api in ("", "/api/v1")), "/configured-hosts/"):
                assert name in console.get(path).text, path
            assert (
                console.get(f"/environments/{name}/").status_code == console.get("/hosts/host-00/").status_code == 200
            )
        return len(captured)

    assert queries("first") == queries("second")
