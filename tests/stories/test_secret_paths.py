"""The server's part in a secret's life on a host. The stand-ins hide nothing, like an agent of release 1."""

import json

import pytest
from django.db import connection

from apps.agents.leaving import retire
from apps.agents.models import Environment, Host
from apps.alerts import outbox
from apps.alerts.message import Message
from apps.alerts.models import Channel, Delivery, Reason, Route
from apps.core.actor import SYSTEM
from apps.core.changes import writing
from apps.environments import tasks
from apps.environments.actions import environments as actions
from apps.environments.classification import membership
from apps.environments.models import Admission, Erasure, Rollout, Run
from apps.environments.revisions import diffs
from apps.environments.revisions.storage import digest_of
from apps.environments.runs import orders
from apps.environments.secrets import erasures
from apps.findings.groups import Group
from apps.findings.models import Finding, FindingEvent
from apps.services.claims import granted_names
from tests.support.sites import StandIn, event
from trimtab_agent.shared import runs

CONF, KEY = "/etc/db.conf", "path:/etc/db.conf"
SECRET = f"{{type: file, path: {CONF}, content: hunter2, sensitive: true}}"
PLAIN = f"{{type: file, path: {CONF}, content: plain}}"
MOTD, WEB = "{type: file, path: /etc/motd, content: hi}", "{type: catalog_service, name: web, port: 80}"


def manifest(*resources):
    return {"site.yaml": ("resources:\n" + "".join(f"  - {each}\n" for each in resources)).encode()}


def move(host, name):
    environment = Environment.objects.get_or_create(name=name)[0]
    Host.objects.filter(pk=host.host.pk).update(environment=environment, pinned=True)
    membership.follow_changes()


def shown(host, change="intentional", diff="-hunter2\n", **fields):
    """What is stored of a run with that diff."""
    host.events = lambda _: [event(change=change, path=CONF, diff=diff, before="sha256:1", after="sha256:2")]
    host.run(**fields)
    host.events = lambda _: ()
    stored = Run.objects.own().first().events[0]
    return stored["diff"] + (stored["before"] or "")


@pytest.fixture
def host(site):
    site.push(manifest(SECRET, MOTD, WEB))
    return site.add()[0]


@pytest.fixture
def configuration(api, host):
    return lambda: api.get(f"/api/v1/hosts/{host.host.name}/configuration/").json()


def listed(configuration):
    return {each["path"]: each["why"] for each in configuration()["unmanaged"]}


def test_a_path_is_hidden_after_an_unmanaged_run_and_a_move_until_it_is_overwritten(site, host):
    site.push(manifest(MOTD))
    site.settle()
    site.push(manifest(PLAIN), "staging")
    move(host, "staging")

    assert host.ask().assignment.held == {KEY: "prod"}
    assert [shown(host, noop=True), shown(host, "corrective"), shown(host)] == ["", "", ""]
    assert shown(host, "corrective", "-by hand\n") == "-by hand\nsha256:1"


def test_marking_a_file_erases_its_past_on_the_hosts_that_had_it(site, monkeypatch):
    monkeypatch.setattr(erasures, "RUNS_AT_ONCE", 2)
    for name in ("prod", "staging"):
        site.push(manifest(PLAIN), name)
    stayer, mover, other = *site.add(2), *site.add(1, "staging")
    assert all([shown(stayer), shown(stayer, "corrective"), shown(mover), shown(other, diff="-staging's\n")])
    move(mover, "staging")
    assert shown(mover)
    stayer.report((event(diff="+hi\n"),), environment="prod")

    site.push(manifest(SECRET))
    tasks.erase_secrets()

    diffs = [each["diff"] for run in Run.objects.all() for each in run.events if each["diff"] or each["before"]]
    assert sorted(diffs) == ["+hi\n", "-staging's\n"]
    assert Erasure.objects.get().next_run is None


def test_a_report_that_was_waiting_when_the_file_was_marked_is_cleaned(site):
    old = site.push(manifest(PLAIN))
    (host,) = site.add()
    site.push(manifest(SECRET))

    host.report((event(path=CONF, diff="+hunter2\n"),), environment="prod", rollout=old.pk)
    assert "hunter2" not in str(Run.objects.own().first().events)


def test_marking_a_command_erases_its_message_wherever_it_was_quoted(site):
    command = "{type: command, name: 'load <é>', run: 'db -p hunter2', creates: /x%s}"
    site.push(manifest(MOTD))
    (host,) = site.add()
    failure = runs.Event("command", "load <é>", "run", "failed", after=["hunter2"], message='No "<a>" for hunter2')
    host.events = lambda _: [failure]
    site.push(manifest(command % ""))
    site.step()
    route = Route.objects.create(name="ops", recipients=["ops@example.com"])
    for channel in Channel:
        with writing():
            outbox.queue(route, channel, [Message(Reason.OPENED, [Group([each])]) for each in Finding.objects.all()])
    models = (Run, Finding, FindingEvent, Rollout, Admission, Delivery)
    assert all("hunter2" in str(list(model.objects.values())) for model in models)

    site.push(manifest(command % ", sensitive: true"))
    tasks.erase_secrets()

    assert [model for model in models if "hunter2" in str(list(model.objects.values()))] == []
    assert all("is sensitive.</p>" in each.html for each in Delivery.objects.exclude(html=""))


@pytest.mark.parametrize("field", ["content: hunter%d", "source: file%d", "template: file%d"])
def test_marking_a_file_as_its_password_is_changed_hides_the_older_revisions_too(site, field):
    def push(number, flag=""):
        files = {f"files/file{number}": b"hunter%d" % number} if "file" in field else {}
        return site.push(manifest(f"{{type: file, path: {CONF}, {field % number}{flag}}}") | files).revision

    first, second = push(1), push(2)
    assert "hunter1" in str(diffs.between(first, second))
    push(3, ", sensitive: true")

    assert "hunter" not in str([diffs.between(None, first), diffs.between(first, second)])


def test_what_was_marked_before_the_upgrade_is_erased_too(site):
    site.push(manifest(PLAIN))
    assert shown(site.add()[0])
    site.push(manifest(SECRET))
    Erasure.objects.update(keys=None)

    tasks.erase_secrets()
    assert "hunter2" not in str(list(Run.objects.values("events")))


def test_a_secret_is_listed_until_the_agent_says_that_it_is_gone(site, host, configuration, console):
    site.push(manifest(WEB), "staging")
    move(host, "staging")
    host.run()
    assert listed(configuration) == {CONF: "Its agent has not reported it gone.", "/etc/motd": ""}
    assert "release 1 never removes" in configuration()["leaving"]

    host.run(left=True, leftovers=(runs.Leftover(0, "file", CONF, "It has been changed.", "prod"),))
    assert (listed(configuration)[CONF], configuration()["leaving"]) == ("It has been changed.", "")
    assert "It has been changed." in console.get(f"/hosts/{host.host.name}/").content.decode()
    assert not Run.objects.own().first().leftovers.exists()
    host.run(left=True, gone=(KEY,))
    assert listed(configuration) == {"/etc/motd": ""}
    move(host, "prod")
    assert listed(configuration) == {}


def test_what_the_new_environment_manages_is_not_listed(site, host, configuration):
    site.push(manifest(MOTD, PLAIN), "staging")
    move(host, "staging")
    shown(host, left=True)

    assert listed(configuration) == {}


def test_what_an_old_agent_overwrote_is_listed_until_a_new_one_has_removed_its_backups(site, host, configuration):
    site.push(manifest(MOTD, PLAIN), "staging")
    move(host, "staging")
    shown(host)
    assert ("backups" in listed(configuration)[CONF], host.ask().assignment.held) == (True, {KEY: "prod"})

    host.run(left=True, gone=(KEY,))
    assert listed(configuration) == {}


def test_a_move_into_a_paused_environment_ends_its_services_and_proves_nothing(site, host):
    rollout = site.push(manifest(MOTD), "staging")
    actions.pause(rollout.environment, actor=SYSTEM)
    assert granted_names(host.host.pk) == {"web"}

    move(host, "staging")
    assert (granted_names(host.host.pk), orders.as_sent(host.host.pk).leave) == (set(), True)
    host.report(environment="staging", left=True, gone=(KEY,))
    assert (granted_names(host.host.pk), orders.as_sent(host.host.pk).leave) == (set(), False)
    assert Rollout.objects.get(pk=rollout.pk).untried


def test_a_host_in_noop_keeps_all_and_its_page_says_so(host, configuration):
    actions.set_noop(host.host, True, actor=SYSTEM)
    move(host, "staging")

    assert (granted_names(host.host.pk), orders.as_sent(host.host.pk).leave) == ({"web"}, False)
    assert ("in noop" in configuration()["leaving"], CONF in listed(configuration)) == (True, True)


def test_a_host_that_changes_group_keeps_the_secret_of_its_last_one(site):
    groups = "groups:\n" + "".join(
        f"  - {{match: {{labels: {{tier: {tier}}}}}, resources: [{each}]}}\n"
        for tier, each in (("db", SECRET), ("web", PLAIN))
    )
    site.push({"site.yaml": groups.encode()})
    (host,) = site.add()
    for tier in ("db", "web"):
        Host.objects.update(labels={"tier": tier})
        host.run()

    assert [shown(host), shown(host, diff="-plain\n")] == ["", "-plain\nsha256:1"]


def test_a_retired_host_that_joins_again_keeps_its_paths_secret(site, host):
    site.push(manifest(PLAIN), "staging")
    with writing():
        retire(host.host, SYSTEM)
    again = StandIn(host.host.name, "staging")

    assert again.ask().assignment.held == {KEY: "prod"}
    assert [shown(again), shown(again, diff="-plain\n")] == ["", "-plain\nsha256:1"]


def test_no_table_has_a_digest_that_would_confirm_a_guess_at_a_password(site):
    sourced = "{type: file, path: /etc/key, source: key, sensitive: true}"
    revision = site.push(manifest(SECRET, sourced) | {"files/key": b"hunter3"}).revision
    site.add()

    with connection.cursor() as cursor:
        tables = connection.introspection.table_names(cursor)
        stored = {table: str(cursor.execute(f'SELECT * FROM "{table}"').fetchall()) for table in tables}
    digests = [digest_of("hunter2"), digest_of("hunter3"), digest_of(json.dumps(revision.files))]
    assert [table for table, rows in stored.items() if any(each in rows for each in digests)] == []
