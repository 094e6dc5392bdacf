import base64
import io
import json
import sys

import pytest

from apps.agents.actions import delete_environment
from apps.agents.models import Environment, Host
from apps.core.actor import SYSTEM
from apps.core.errors import Conflict
from apps.core.models import AuditEntry
from apps.environments.actions.environments import save_rule
from apps.environments.actions.rollouts import promote, roll_back
from apps.environments.actions.secrets import set_secret
from apps.environments.models import Fact, Rollout, Rule, Run, Secret, Setup
from apps.environments.secrets import masking
from apps.findings.models import Finding
from apps.services.sync import Sent
from project import cli
from tests.support.sites import event
from trimtab_agent.shared import wire
from trimtab_agent.shared.services import Check, Service, ServiceReport, service_digest
from trimtab_agent.system import rest_client

URL = "/api/v1/environments/prod/secrets/"


def reading(word="db"):
    manifest = b"resources: [{type: file, path: /etc/db, template: db}]"
    return {"site.yaml": manifest, "files/db": word.encode() + b" {{ secrets.DB }}"}


def put(value, key="DB", environment="prod"):
    return set_secret(Environment.objects.get_or_create(name=environment)[0], key, value, actor=SYSTEM)[1]


def go_back():
    return roll_back(Environment.objects.get(name="prod"), actor=SYSTEM)


@pytest.fixture
def prod(site):
    site.add(3)
    put("first-value")
    site.push(reading())
    site.settle()
    return site


def test_the_api_sets_lists_and_deletes_and_never_reads_back(site, api, api_as):
    site.add()
    deployer = api_as(deploys=["prod"])
    answers = [deployer.put(f"{URL}DB/", {"value": value}) for value in ("hunter2", " hunter3\n")]
    answers += [api_as("viewer").get(URL), api.get(f"{URL}DB/")]

    assert [each.status_code for each in answers] == [201, 200, 200, 200]
    assert [each["key"] for each in answers[2].json()["results"]] == ["DB"]
    assert Secret.objects.get(is_current=True).value == " hunter3\n"
    assert deployer.delete(f"{URL}DB/").status_code == 204
    assert not Secret.objects.exists()
    entries = AuditEntry.objects.filter(action__startswith="secret.").order_by("pk")
    assert [each.action for each in entries] == ["secret.create", "secret.update", "secret.delete"]
    assert "hunter" not in "".join(each.text for each in answers) + str(list(entries.values()))


@pytest.mark.parametrize(
    ("key", "value"), [("DB", ""), ("DB", " \n"), ("DB", None), ("DB", "x" * 70_000), ("DB=hunter2", "x"), ("1", "x")]
)
def test_a_bad_key_or_value_is_refused_without_being_quoted(site, api, key, value):
    site.add()
    answer = api.put(f"{URL}{key}/", {"value": value})
    assert (answer.status_code, "hunter" in answer.text, Secret.objects.exists()) == (400, False, False)


def test_a_new_value_goes_out_in_batches(prod):
    put("second-value")
    for host in prod.hosts:
        host.run()
    assert sorted(prod.holding()) == ["db first-value", "db first-value", "db second-value"]
    prod.settle()
    assert prod.holding() == ["db second-value"] * 3


def test_the_same_value_or_one_that_nothing_reads_begins_no_rollout(prod):
    assert (put("first-value"), put("anything", "UNUSED")) == (Rollout.objects.get(), None)


def test_a_host_is_sent_only_the_secrets_of_its_own_catalog(prod):
    put("other-value", "OTHER")
    group = {"match": {"name": "host-00"}, "resources": [{"type": "file", "path": "/o", "template": "o"}]}
    manifest = json.dumps({"resources": [{"type": "file", "path": "/db", "template": "db"}], "groups": [group]})
    prod.push(reading() | {"site.yaml": manifest.encode(), "files/o": b"{{ secrets.OTHER }}"})
    prod.settle()

    assert prod.hosts[0].ask().secrets == ("first-value", "other-value")
    assert "other-value" not in repr(prod.hosts[1].ask())


def test_a_missing_secret_halts_the_rollout_and_setting_it_is_the_cure(site):
    site.add(2)
    site.push(reading())
    site.settle()
    assert "the secret DB is not set in this environment" in Rollout.objects.get(state="halted").reason

    put("first-value")
    site.settle()
    assert site.holding() == ["db first-value"] * 2


def test_a_rollback_does_not_bring_back_a_rotated_value(prod):
    prod.push(reading("new"))
    prod.settle()
    put("second-value")
    prod.settle()
    go_back()
    prod.settle()

    assert (prod.holding(), Rollout.objects.first().state) == (["db second-value"] * 3, "complete")


def test_a_harmful_value_is_cured_by_setting_another_and_not_by_a_rollback(prod):
    for host in prod.hosts:
        host.events = lambda resources: [event("failed")] if "wrong" in resources[0].content else []
    put("wrong-value")
    prod.settle()
    for host in prod.hosts:
        host.run()
    assert sorted(prod.holding()) == ["db first-value", "db first-value", "db wrong-value"]
    assert "Only secrets changed: DB" in Finding.objects.get(kind="rollout.halted").remedy
    with pytest.raises(Conflict, match="changes only DB"):
        go_back()

    assert put("first-value").for_all
    prod.settle()
    assert prod.holding() == ["db first-value"] * 3


def test_a_promotion_takes_no_secret_along(prod):
    (staged,) = prod.add(environment="staging")
    revision = Rollout.objects.get().revision_id
    with pytest.raises(Conflict, match="Set DB first"):
        promote(staged.host.environment, revision, actor=SYSTEM)

    put("staging-value", environment="staging")
    promote(staged.host.environment, revision, actor=SYSTEM)
    assert staged.ask().secrets == ("staging-value",)


def test_a_secret_cannot_be_deleted_while_a_host_can_be_given_it(prod, api):
    assert api.delete(f"{URL}DB/").status_code == 409
    prod.push("plain")
    assert api.delete(f"{URL}DB/").status_code == 409
    prod.settle()
    assert api.delete(f"{URL}DB/").status_code == 204
    with pytest.raises(Conflict, match="Set DB first"):
        go_back()


def test_old_values_go_unless_hosts_are_still_given_them(prod):
    for number in range(6):
        prod.clock.advance(1)
        put(f"value-{number}")
    assert prod.hosts[2].ask().secrets == ("first-value",)
    prod.settle()
    put("value-6")
    assert {each.value for each in Secret.objects.all()} == {f"value-{number}" for number in range(3, 7)}


def test_a_stale_if_match_replaces_nothing(prod, api):
    seen = api.get(f"{URL}DB/")["ETag"]
    first, second = (api.put(f"{URL}DB/", {"value": each}, headers={"If-Match": seen}) for each in ("mine", "yours"))
    assert (first.status_code, second.status_code, first["ETag"]) == (200, 412, api.get(f"{URL}DB/")["ETag"])


def test_the_server_masks_what_an_agent_did_not(prod):
    put("second-value")
    put("unused-value", "UNUSED")
    said = "first-value second-value unused-value"
    failure = event("failed", before={"a": [said]}, after=said, diff=said, message=said)
    prod.hosts[0].report((failure,), error=said, warnings=(said,))

    run = Run.objects.first()
    assert (run.error, run.events[0]["diff"]) == ("*** *** ***",) * 2
    assert "-value" not in str([*Run.objects.values(), *Finding.objects.values()])


def test_a_host_that_has_moved_is_masked_by_what_it_had_and_not_by_what_it_never_saw(prod):
    put("unused-value", "UNUSED")
    Host.objects.update(environment=Environment.default())
    prod.hosts[0].report(error="first-value unused-value")
    assert Run.objects.first().error == "*** unused-value"


def test_facts_are_masked_but_still_decide_as_they_are(prod):
    put("postgres", "WEAK")
    host = prod.hosts[0]
    Setup.objects.update(open_to_claims=True)
    save_rule(Rule(environment=host.host.environment, facts={"db.role": "postgres"}), actor=SYSTEM)
    prod.push(reading("{{ facts.db.user }}"))
    for each in prod.hosts:
        each.facts = {"db": {"role": "postgres", "user": "postgres"}}
    prod.settle()

    assert host.applied[-1] == "postgres first-value"
    assert dict(Fact.objects.values_list("name", "value")) == {"db.role": "postgres", "db.user": "***"}


@pytest.mark.parametrize("is_from_facts", [False, True])
@pytest.mark.parametrize("lead", ["plugins/db.py:3: RuntimeError: ", "plugins/db.py: RuntimeError() was killed.\n"])
def test_a_plugins_words_reach_neither_viewers_nor_alerts(prod, api_as, console_as, is_from_facts, lead):
    said = f"{lead}mysql --password hunter2 said hunter3"
    prod.hosts[0].report(**{"error": said} if is_from_facts else {"events": (event("failed", message=said),)})
    path = f"/runs/{Run.objects.first().pk}/"

    for shown in api_as("viewer").get(f"/api/v1{path}").text, console_as("viewer").get(path).text:
        assert ("RuntimeError" in shown, "hunter" in shown) == (True, False)
    assert "RuntimeError" in Finding.objects.get(kind="run.failed").cause
    assert "hunter" not in str(list(Finding.objects.values()))
    assert "mysql --password *** said hunter3" in api_as("operator").get(f"/api/v1{path}").text


def test_check_output_is_masked_and_a_sensitive_services_url_withheld(prod):
    prod.push({"site.yaml": b"resources: [{type: catalog_service, name: db, sensitive: true}]"})
    prod.settle()
    output = "HTTP GET http://db:81/hunter2: 503 Away\nfirst-value"
    check = Check("c", "c", "http", "critical", output, endpoint="db:81")
    sent = tuple(ServiceReport(Service(name, name), (check,), file="a.json") for name in ("db", "web"))

    ((_, kept),) = masking.masked_syncs([Sent(prod.hosts[0].agent, wire.Sync(1, services=sent, node_checks=(check,)))])

    db, web = (each.checks[0] for each in kept.services)
    assert (db.output.startswith("HTTP check: 503. The rest is withheld"), db.endpoint) == (True, "")
    assert web.output == kept.node_checks[0].output == output.replace("first-value", "***")
    assert list(map(service_digest, kept.services)) == list(map(service_digest, sent))


def test_the_form_neither_shows_a_value_nor_replaces_one_unseen(prod, console):
    page = "/environments/prod/secret/"
    refused = console.post(page, {"key": "DB", "value": "hunter2\r\n"})
    assert (refused.status_code, "hunter2" in refused.text, "has set DB" in refused.text) == (409, False, True)

    for form in refused.context["form"], console.get(f"{page}?key=DB").context["form"]:
        assert form["replaces"].value() == Secret.objects.get().updated_at.isoformat()
    console.post(page, {"key": "DB", "value": "hunter2\r\n", "replaces": form["replaces"].value()})
    assert Secret.objects.get(is_current=True).value == "hunter2"


@pytest.fixture
def command(prod, api, monkeypatch):
    def call(route, body=None, method="GET"):
        response = api.generic(method, f"/api/v1/{route}", body or b"", "application/json")
        return response.status_code, response.json()

    def command(typed, *words):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed)))
        monkeypatch.setattr(sys, "argv", ["trimtab", "secret", "set", "prod", *words])
        return cli.main()

    monkeypatch.setattr(rest_client, "call", call)
    return command


@pytest.mark.parametrize(
    ("typed", "stored"),
    [(b"pw", "pw"), (b"pw\n", "pw"), (b"\xef\xbb\xbfpw\r\n", "pw"), (b" p w \n", " p w "), (b"a\r\nb\r\n", "a\nb\n")],
)
def test_the_command_drops_the_line_end_of_a_single_line(command, typed, stored):
    assert (command(typed, "DB"), Secret.objects.get(is_current=True).value) == (0, stored)


def test_the_command_does_not_repeat_a_value_that_was_given_wrongly(command, capsys):
    assert (command(b"", "DB=hunter2"), command("hunter2".encode("utf-16"), "DB")) == (1, 1)
    with pytest.raises(SystemExit):
        command(b"", "DB", "hunter2")
    assert "hunter2" not in str(capsys.readouterr())


def test_a_rotation_that_reaches_no_host_says_so_and_fails_when_waited_for(command, prod, capsys):
    for host in prod.hosts:
        host.events = lambda resources: [event("failed")] if resources[0].content == "plain" else []
    prod.push("plain")
    prod.settle()
    assert command(b"second-value", "DB", "--timeout", "10") == 3
    assert "keep the old one" in capsys.readouterr().out
    assert command(b"anything", "UNUSED", "--wait") == 0


def test_an_unchanged_value_names_no_finished_rollout(command, capsys):
    assert (command(b"first-value", "DB"), "carries" in capsys.readouterr().out) == (0, False)


def test_a_stale_form_does_not_bring_back_a_deleted_secret(prod, console, api):
    put("anything", "OLD")
    page = "/environments/prod/secret/?key=OLD"
    typed = {"key": "OLD", "value": "hunter2", "replaces": console.get(page).context["form"]["replaces"].value()}
    api.delete(f"{URL}OLD/")
    refused = console.post(page, typed)
    assert (refused.status_code, "OLD has been deleted" in refused.text) == (409, True)
    assert "prod has no secret of that key" in api.delete(f"{URL}OLD/").text
    assert console.post(page, typed | {"key": "NEW"}).status_code == 302


def test_deleting_retiring_and_revoking_name_the_files_that_stay(prod, api, api_as):
    prod.push("plain")
    prod.settle()
    deployer = api_as(deploys=["prod"])
    asked = deployer.options(f"{URL}DB/?ask=delete").json()
    assert "may hold DB (3): /etc/db on host-00, /etc/db on host-01" in asked["stakes"][0]
    assert deployer.delete(f"{URL}DB/?seen={asked['seen']}").status_code == 204
    for action in "retire", "revoke":
        assert "/etc/db on host-00" in api.options(f"/api/v1/hosts/host-00/{action}/?ask=post").text


def test_a_push_names_every_unset_secret_but_the_optional(prod, api):
    text = b"{{ secrets.B | trim }}{{ secrets.A }}{{ secrets.DB }}{{ secrets.C | default('') | trim }}"
    files = reading() | {"files/db": text + b"{% if secrets.D is defined %}{{ secrets.D }}{% endif %}"}
    body = {"files": {path: base64.b64encode(content).decode() for path, content in files.items()}}
    assert api.post("/api/v1/environments/prod/revisions/", body).json()["unset_secrets"] == ["A", "B"]


def test_deleting_an_environment_audits_the_keys_that_go_with_it(site):
    put("first-value", environment="old")
    delete_environment(Environment.objects.get(name="old"), actor=SYSTEM)
    assert AuditEntry.objects.get(action="environment.delete").detail["secrets"] == ["DB"]


def test_a_conflict_keeps_added_variables_and_names_those_it_would_overwrite(prod, api, console):
    route, page = "/api/v1/environments/prod/", "/environments/prod/edit/"
    api.patch(route, {"variables": {"both": 1}})
    typed = {"name": "prod", "run_seconds": 60, "soak_seconds": 1, "variables": '{"mine": 2, "both": 3}'}
    typed["version"] = str(console.get(page).context["ticket"])
    api.patch(route, {"variables": {"theirs": 1, "both": 2}})
    conflict = console.post(page, typed)
    assert (conflict.status_code, "Saving overwrites both." in conflict.text) == (409, True)

    again = {"version": str(conflict.context["ticket"]), "variables": conflict.context["form"]["variables"].value()}
    console.post(page, typed | again)
    assert api.get(route).json()["variables"] == {"mine": 2, "theirs": 1, "both": 3}
