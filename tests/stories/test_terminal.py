"""The verbs of a night, against the real API."""

import io
import json
import re
import sys
import urllib.error
import urllib.request
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.utils import timezone

from apps.agents.models import Agent, Host
from apps.alerts.models import Route
from apps.core import audit
from apps.core.actor import SYSTEM
from apps.core.models import Pulse, Restore
from apps.findings.actions import acknowledge, report
from apps.findings.kinds import Kind
from apps.findings.models import Finding, Silence
from apps.services.models import Ruling
from project import cli
from tests.support.rows import make_agent, make_token, observation, report_in_full, service_report
from tests.support.sites import event

pytestmark = pytest.mark.one_stack  # but for those that first run a query of the status

URL = "http://trimtab.invalid"
WARNING = Kind.CHECK_FAILING
STEERING = "\x1b]0;title\x07\x9b2J\r\nOK: Nothing is wrong.\u202e"


@pytest.fixture
def trimtab(client, monkeypatch, capsys):
    """Returns the exit status, stdout and stderr. Django's test client stands in for the socket alone."""

    def fetch(_opener, request, timeout):
        path, headers = request.full_url.removeprefix(URL), {"Authorization": request.get_header("Authorization")}
        answer = client.generic(request.get_method(), path, request.data or b"", "application/json", headers=headers)
        if answer.status_code >= 400:
            raise urllib.error.HTTPError(request.full_url, answer.status_code, "", {}, io.BytesIO(answer.content))
        return urllib.request.addinfourl(io.BytesIO(answer.content), {}, request.full_url, answer.status_code)

    def trimtab(*words, token=None, terminal=False):
        monkeypatch.setenv("TRIMTAB_TOKEN", token or admin)
        monkeypatch.setattr(sys, "argv", ["trimtab", *map(str, words)])
        monkeypatch.setattr(sys.stdout, "isatty", lambda: terminal)
        try:
            status = cli.main()
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    admin = make_token(role="admin").secret
    monkeypatch.setenv("TRIMTAB_URL", URL)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr(urllib.request.OpenerDirector, "open", fetch)
    return trimtab


def titles(text):
    return re.findall(r"^(?:CRITICAL|WARNING) +(.*) \(ID", text, re.MULTILINE)


@pytest.mark.both_stacks
def test_status_gives_each_cause_once_worst_first_and_exits_by_the_worst(trimtab):
    make_agent()
    status, said, _ = trimtab("status")
    assert (status, said.splitlines()[:2]) == (0, ["OK: Nothing is wrong.", "1 host: 1 healthy."])
    assert "Note: Nobody is alerted" in said

    report("b", [observation("one", group="same"), observation("two", group="same", host="web-2")])
    report("a", [observation("disk", WARNING)])
    status, said, _ = trimtab("status")

    assert (status, titles(said)) == (2, ["Zombie service: one on web-1 and 1 more", "Failing check: disk on web-1"])
    assert said.startswith("CRITICAL: 3 findings (2 critical, 1 warning), from 2 causes.")
    for words in ("Cause    It is refused.", "Cure     Approve it.", "With it  Zombie service: two on web-2", URL):
        assert words in said
    report("b", [])
    status, said, _ = trimtab("status", "--json")
    assert (status, json.loads(said)["result"], len(json.loads(said)["causes"])) == (1, "warning", 1)


@pytest.mark.parametrize("findings", [[], [observation()]])
def test_a_blind_server_cannot_tell_whatever_it_lists(trimtab, findings):
    make_agent()
    report("a", findings)
    Pulse.objects.all().delete()
    status, said, _ = trimtab("status")

    assert (status, len(titles(said))) == (3, len(findings))
    assert said.startswith("UNKNOWN: Cannot tell what is wrong. No pulse")
    assert "cannot tell" in trimtab("host", "web-1")[1]
    assert "healthy" not in said + trimtab("host", "web-1")[1]


def test_a_token_that_does_not_see_the_fleet_gets_no_good_news(trimtab, api):
    make_agent("web-1", "prod")
    api.post("/api/v1/tenants/", {"name": "blue"})
    for rights in ({"role": "tenant", "tenant": "blue"}, {"deploys": ["prod"]}, {}):
        secret = api.post("/api/v1/tokens/", {"description": "partial", **rights}).json()["secret"]
        status, said, _ = trimtab("status", token=secret)
        assert (status, "sees only part" in said) == (3, True)

    status, said, _ = trimtab("status", "--json", token="mistyped")
    assert (status, json.loads(said)["result"], "was refused" in said) == (3, "unknown", True)
    assert trimtab("status", token=make_token(role="viewer").secret)[0] == 0


@pytest.mark.parametrize(
    "words",
    [
        ["--jsno"],
        ["extra"],
        ["--timeout", "0"],
        ["--label", "tier"],
        ["--host", "a,b"],
        ["--host", "wbe-1"],
        ["--host", "w\udcff"],
    ],
)
def test_a_mistyped_status_cannot_tell(trimtab, words):
    make_agent()
    report("a", [observation("east", Kind.SOURCE_UNOBSERVED, host="", environment="")])
    assert trimtab("status", *words)[0] == 3


def test_a_server_with_no_host_gives_no_good_news(trimtab):
    status, said, _ = trimtab("status")
    assert (status, "No host is in service" in said) == (3, True)


def test_a_quiet_finding_on_one_host_does_not_explain_the_silence_of_another(trimtab):
    make_agent()
    Agent.objects.filter(pk=make_agent("web-2").pk).update(liveness="silent")
    report("a", [observation()])
    trimtab("silence", "add", "web-1")
    status, said, _ = trimtab("status", "--skip-quiet")

    assert (status, "no finding of their own: 1" in said) == (1, True)


@pytest.mark.parametrize("body", [b"{}", b"", b"[]", b"null", b'{"result": "ok"}', b"<html>"])
def test_an_answer_that_is_not_trimtabs_cannot_tell(trimtab, monkeypatch, body):
    answer = urllib.request.addinfourl(io.BytesIO(body), {}, URL, 200)
    monkeypatch.setattr(urllib.request.OpenerDirector, "open", lambda *_, **__: answer)

    assert trimtab("status")[0] == 3


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        (lambda: Restore.objects.create(backup_taken_at=timezone.now(), index=1), "was restored"),
        (lambda: Route.objects.create(name="ops", recipients=["ops@example.org"]), "TRIMTAB_EMAIL_URL"),
        (lambda: Agent.objects.update(liveness="silent"), "no finding of their own: 1"),
    ],
)
@pytest.mark.both_stacks
def test_trouble_that_is_no_finding_is_a_warning(trimtab, settings, trouble, words):
    settings.EMAIL_HOST = ""
    make_agent()
    trouble()
    status, said, _ = trimtab("status")

    assert (status, words in said, "Nothing is wrong" in said) == (1, True, False)


def test_a_part_of_the_fleet_has_its_own_findings_and_those_that_span_it(trimtab):
    make_agent("web-1", "prod", labels={"tier": "front"})
    make_agent("db-1", "staging")
    down = observation("api", Kind.SERVICE_DOWN, host="", environment="", spans=["web-1", "web-2"])
    report("a", [down, observation("disk", WARNING, host="db-1", environment="staging")])

    for part in (["--host", "WEB-*"], ["--environment", "prod"], ["--label", "tier=front"]):
        status, said, _ = trimtab("status", *part)
        assert (status, titles(said)) == (2, ["Service down: api"])
    assert trimtab("status", "--environment", "staging")[0] == 1


@pytest.mark.both_stacks
def test_a_part_has_the_findings_of_its_environments_and_those_that_may_hide_its_faults(trimtab):
    make_agent("web-1", "prod", labels={"tier": "front"})
    halts = [observation(name, Kind.ROLLOUT_HALTED, host="", environment=name) for name in ("prod", "staging")]
    nowhere = [
        observation("east", kind, host="", environment="") for kind in (Kind.SOURCE_UNOBSERVED, Kind.SERVICE_ZOMBIE)
    ]
    report("a", halts + nowhere)

    for part in (["--host", "web-1"], ["--environment", "prod"], ["--label", "tier=front"]):
        status, said, _ = trimtab("status", *part)
        assert (status, sorted(titles(said))) == (1, ["Halted rollout: prod", "Not observed: east"])
        assert "Note: Open findings of no host or environment, left out here: 1." in said
    assert "left out" not in trimtab("status")[1]


def test_many_causes_are_cut_short_but_all_counted(trimtab):
    report("a", [observation(f"service-{number}") for number in range(30)] + [observation("disk", WARNING)])
    said = trimtab("status")[1]

    assert (len(titles(said)), "And 11 more causes." in said) == (20, True)
    assert re.search(r"critical +30 Zombie service\n +warning +1 Failing check", said)
    assert len(titles(trimtab("status", "--all")[1])) == len(json.loads(trimtab("status", "--json")[1])["causes"]) == 31


def test_a_cause_with_many_findings_is_one_short_entry(trimtab):
    report("a", [observation(group="same", host=f"web-{number:02}") for number in range(30)])
    entry = trimtab("status")[1].split("\n\n")[1]

    assert (len(entry.splitlines()), "30 x zombie service" in entry, "web-07 and 22 more" in entry) == (6, True, True)


def test_a_command_in_a_cure_stands_alone_and_is_never_wrapped(trimtab):
    command = "consul services deregister" + " -id=web" * 30
    report("a", [replace(observation(cause="long " * 60), remedy=f"Remove it: {command}", commands=[command])])
    said = re.sub(r"\x1b\[[0-9;]+m", "", trimtab("status", terminal=True)[1])

    assert [line for line in said.splitlines() if len(line) > 120] == [f"  Command  {command}"]


def test_colour_is_for_a_terminal_that_wants_it(trimtab, monkeypatch):
    report("a", [observation()])

    assert "\x1b[1;31mCRITICAL" in trimtab("status", terminal=True)[1]
    assert "\x1b" not in trimtab("status")[1]
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in trimtab("status", terminal=True)[1]


@pytest.mark.parametrize("terminal", [False, True])
def test_others_text_cannot_steer_the_terminal_or_forge_a_line(trimtab, terminal):
    make_agent()
    Agent.objects.update(version=STEERING)
    Host.objects.update(labels={"tier": STEERING}, address=STEERING)
    report("a", [replace(observation(STEERING, cause=STEERING), remedy=STEERING)])
    later = timezone.now() + timedelta(hours=1)
    Silence.objects.create(host="web-1", reason=STEERING, created_by=STEERING, ends_at=later)
    finding = Finding.objects.get().pk

    for words in (["status"], ["host", "web-1"], ["silence", "list"], ["ack", finding], ["status", "--json"]):
        said = re.sub(r"\x1b\[[0-9;]+m" if terminal else "^", "", "".join(trimtab(*words, terminal=terminal)[1:]))
        assert "title" in said
        assert all(line.isprintable() and not line.startswith("OK") for line in said.split("\n")), said


def test_a_halted_rollout_comes_with_what_changed_and_a_command_that_cures_it(trimtab, site):
    (host,) = site.add()
    good = site.push("good")
    site.settle()
    host.events = lambda _: [event("failed")]
    bad = site.push("bad")
    site.settle()
    said = trimtab("status")[1]
    (command,) = re.findall("Command +trimtab (.*) --wait", said)
    assert re.search(f"Changed .*host-00: Got revision {bad.short_revision}", said)
    assert bad.revision_id[:7] in trimtab("host", "host-00")[1].partition("Timeline")[2]

    status, said, talk = trimtab(*command.split(), "--json")

    assert (status, json.loads(said)["rollout"]["revision"]) == (0, good.revision_id)
    assert "prod now has revision" in talk
    halt = Finding.objects.get(kind=Kind.ROLLOUT_HALTED)
    assert (halt.cured, halt.ending) == (False, "ended")
    assert halt.resolution.endswith(f" rolled it back to revision {good.short_revision}.")


def test_the_rollback_that_status_gives_asks_first_and_goes_back_only_once(trimtab, site, monkeypatch):
    (host,) = site.add()
    for name in ("older", "good"):
        good = site.push(name)
        site.settle()
    sound, host.events = host.events, lambda _: [event("failed")]
    bad = site.push("bad")
    site.settle()
    (command,) = re.findall("Command +trimtab (.*roll.*) --wait", said := trimtab("status")[1])
    assert (command, "roll-back" in said) == (f"env rollback prod --from {bad.short_revision}", False)
    host.events = sound

    statuses = []
    for typed in ("n", "y", "y"):
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True, readline=lambda typed=typed: typed))
        statuses.append(trimtab(*command.split())[0])
        site.settle()

    assert (statuses, good.environment.rollouts.first().revision_id) == ([1, 0, 1], good.revision_id)


@pytest.mark.both_stacks
def test_status_says_what_changed_just_before(trimtab, site):
    (host,) = site.add()
    host.events = lambda _: [event()]
    site.push("new")
    site.settle()
    for number in range(5):
        audit.record(SYSTEM, "service.register", number, host="host-00")
    report("a", [observation("web", WARNING, host="host-00")])

    assert re.search("Changed .* ago: .*/etc/motd.*Cure", trimtab("status")[1], re.DOTALL)


@pytest.fixture
def zombie():
    report_in_full(make_agent(), service_report("web"))
    return Finding.objects.get(kind=Kind.SERVICE_ZOMBIE).pk


@pytest.mark.parametrize(("word", "decision"), [("approve", "approved"), ("evict", "evicted")])
def test_a_zombie_is_cured_by_the_command_that_status_gives(trimtab, zombie, word, decision):
    assert re.findall("(Command|Destroys) +trimtab (.*)", trimtab("status")[1]) == [
        ("Command", f"cure {zombie} approve"),
        ("Command", f"cure {zombie} sync-now"),
        ("Destroys", f"cure {zombie} evict"),
    ]
    assert trimtab("cure", zombie, "sync-now")[0] == 0
    status, said, talk = trimtab("cure", zombie, word, "--json")

    assert (status, json.loads(said)["answer"]["decision"], f"that are {decision} (1)" in talk) == (0, decision, True)
    assert trimtab("status")[0] == 0
    status, _, complaint = trimtab("cure", zombie, word)
    assert (status, "no longer open" in complaint) == (1, True)


def test_a_cure_that_is_mistyped_forbidden_declined_or_overtaken_does_nothing(trimtab, zombie, monkeypatch):
    def typing(line):
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True, readline=line))

    def yes_but_it_has_changed():
        report_in_full(Agent.objects.get(), service_report("web", port=1), seq=2)
        return "y\n"

    assert "It has approve, evict, sync-now." in trimtab("cure", zombie, "aprove")[2]
    assert "No finding has the ID" in trimtab("cure", 999_999, "approve")[2]
    assert "operator role" in trimtab("cure", zombie, "approve", token=make_token(role="viewer").secret)[2]
    for line, word in ((lambda: "\n", "evict"), (lambda: "n\n", "sync-now"), (yes_but_it_has_changed, "approve")):
        typing(line)
        status, _, complaint = trimtab("cure", zombie, word)
        assert (status, "Nothing was done." in complaint) == (1, True)
    assert not Ruling.objects.exists()

    Finding.objects.update(actions=[each | {"confirm": STEERING} for each in Finding.objects.get().actions])
    typing(lambda: "n\n")
    said = trimtab("cure", zombie, "sync-now")[1]
    assert ("title" in said, "\x1b" in said) == (True, False)


@pytest.mark.both_stacks
def test_a_host_shows_only_its_own_faults_and_a_slip_gets_a_hint(trimtab):
    make_agent("web-1.example.org", labels={"tier": "front"})
    report("a", [observation(host="web-1.example.org"), observation(host="web-2")])
    status, said, _ = trimtab("host", "web-1.example.org")

    assert (status, titles(said)) == (0, ["Zombie service: web on web-1.example.org"])
    assert said.startswith("web-1.example.org: degraded")
    assert "tier=front" in said
    assert json.loads(trimtab("host", "web-1.example.org", "--json", "-n", 1)[1])["timeline"][0]["kind"] == "finding"
    status, _, complaint = trimtab("host", "web-1")
    assert (status, "Did you mean web-1.example.org?" in complaint) == (1, True)


@pytest.mark.both_stacks
def test_ack_takes_a_whole_cause_by_any_of_its_findings_and_can_be_repeated(trimtab):
    report("a", [observation("one", group="same"), observation("two", group="same"), observation("three")])
    two = Finding.objects.get(subject="two").pk

    assert trimtab("ack", two, 999_999)[0] == trimtab("ack", two, token=make_token(role="viewer").secret)[0] == 1
    assert not Finding.objects.exclude(acknowledged_at=None)
    status, said, _ = trimtab("ack", two)

    assert (status, said.startswith("Acknowledged 2 findings")) == (0, True)
    assert Finding.objects.get(acknowledged_at=None).subject == "three"
    assert json.loads(trimtab("ack", two, "--json")[1])["causes"][0]["already"]
    assert trimtab("status")[1].count("acknowledged by") == 1


@pytest.mark.both_stacks
def test_a_silence_runs_by_the_servers_clock_hides_nothing_and_ends(trimtab, clock):
    clock.step(86400)
    make_agent()
    report("a", [observation()])
    status, said, _ = trimtab("silence", "add", "web-*", "--for", "1d2h", "--reason", "new disks", "--json")
    silence = Silence.objects.get()

    assert (status, json.loads(said)["host_count"], silence.ends_at) == (0, 1, clock.now + timedelta(hours=26))
    assert f"ID {silence.pk}: web-* until" in trimtab("silence", "list")[1]
    assert "new disks" in trimtab("host", "web-1")[1]
    assert trimtab("status")[0] == 2
    status, said, _ = trimtab("status", "--skip-quiet")
    assert (status, "left out here: 1 finding" in said, "Nothing is wrong" in said) == (0, True, False)
    assert trimtab("silence", "end", silence.pk)[0] == 0
    assert trimtab("status", "--skip-quiet")[0] == 2
    assert "No silence has the ID" in trimtab("silence", "end", silence.pk)[2]


@pytest.mark.parametrize(
    ("words", "status", "why"),
    [
        (["wbe-1"], 1, "matches no host"),
        (["web-1,web-2"], 1, "is a list"),
        (["web-1", "--kind", "nonsense"], 1, "kind: "),
        (["web-1", "--kind", "zombie"], 1, 'did you mean "service.zombie"?'),
        (["web-1", "--kind", "check.faling"], 1, 'did you mean "check.failing"?'),
        (["--label", "a=1", "--label", "a=2", "--force"], 1, "one value for each key"),
        (["web-1", "--for", "2"], 2, "such as 30m"),
        (["web-1", "--for", "999d"], 2, "366d"),
        ([], 2, "name a host"),
    ],
)
def test_a_silence_that_would_not_do_what_was_meant_is_refused(trimtab, words, status, why):
    make_agent()
    got, _, complaint = trimtab("silence", "add", *words)

    assert (got, why in complaint, Silence.objects.count()) == (status, True, 0)


def test_maintenance_starts_shows_and_ends(trimtab, clock):
    make_agent()
    report("a", [observation()])
    status, said, _ = trimtab("maintenance", "start", "web-1", "--for", "90m", "--reason", "new disks")

    assert (status, "web-1 is in maintenance until" in said) == (0, True)
    assert Host.objects.get().maintenance.until == clock.now + timedelta(minutes=90)
    assert "This replaces" in trimtab("maintenance", "start", "web-1", "--for", "3h")[1]
    assert re.search("in maintenance until .*: new disks", trimtab("host", "web-1")[1])
    status, said, _ = trimtab("status", "--skip-quiet")
    assert (status, "1 in maintenance" in said) == (0, True)
    assert trimtab("silence", "list")[1] == "No silence is in force.\n"

    assert json.loads(trimtab("maintenance", "end", "web-1", "--json")[1])["host"]["maintenance"] is None
    assert trimtab("maintenance", "end", "web-1")[:2] == (0, "web-1 is not in maintenance.\n")


@pytest.mark.both_stacks
def test_status_notes_a_maintenance_and_the_services_that_it_leaves_with_no_instance(trimtab):
    report_in_full(make_agent("db-1"), service_report("db"), service_report("web"))
    report_in_full(make_agent("web-1"), service_report("web"))
    for key in list(Finding.objects.values_list("pk", flat=True)):
        trimtab("cure", key, "approve")
    trimtab("maintenance", "start", "db-1")
    status, said, _ = trimtab("status", "--host", "db-1")

    assert (status, said.splitlines()[0]) == (0, "OK: No finding is open in db-1, with 1 host in maintenance.")
    assert "Note: Hosts in maintenance (1): db-1.\n" in said
    assert "Note: Services of theirs with no healthy instance left (1): db.\n" in said
    assert "maintenance" not in trimtab("status", "--host", "web-1")[1]


@pytest.mark.parametrize(
    "line",
    ["ack 9", "host no", "cure 9 evict", "silence end 9", "maintenance end no", "env rollback no", "secret list no"],
)
def test_a_refused_verb_prints_one_document_too(trimtab, line):
    status, said, complaint = trimtab(*line.split(), "--json")

    problem = complaint.removeprefix("trimtab: ").rstrip()
    assert (status, json.loads(said)) == (1, {"result": "fault", "problems": [problem]})


def test_place_prints_nothing_when_refused_as_in_release_1(trimtab):
    assert trimtab("place", "image", "--json", token="mistyped")[:2] == (1, "")


def test_the_slower_of_two_acks_is_told_who_has_it(trimtab, monkeypatch):
    def overtaken(opener, request, timeout):
        if request.data:
            acknowledge(finding, actor=SYSTEM)
        return fetch(opener, request, timeout)

    report("a", [observation()])
    finding, fetch = Finding.objects.get(), urllib.request.OpenerDirector.open
    monkeypatch.setattr(urllib.request.OpenerDirector, "open", overtaken)

    assert trimtab("ack", finding.pk)[:2] == (0, f"Already acknowledged by Trimtab: {finding}.\n")


@pytest.mark.parametrize("place", [["web-1"], ["new-*", "--force"]])
def test_a_silence_names_the_others_that_hold_there(trimtab, clock, place):
    make_agent("web-1")
    make_agent("db-1")
    trimtab("silence", "add", "db-1")
    assert "in force" not in trimtab("silence", "add", *place, "--for", "1w")[1]
    clock.step(5)
    said = trimtab("silence", "add", *place)[1]
    _, first, second = Silence.objects.order_by("pk").values_list("pk", flat=True)

    assert re.findall(r"Also in force there is ID (\d+).*\((.*) more", said) == [(str(first), "7 days")]
    assert f"Still in force there is ID {second}:" in trimtab("silence", "end", first)[1]
    assert "in force" not in trimtab("silence", "end", second)[1]


def test_the_server_itself_names_the_role_for_a_change_and_not_that_for_a_look(api_as):
    make_agent("web-1", "prod")
    roleless = api_as()
    for method, route, role in (
        ("GET", "silences/", "viewer"),
        ("POST", "silences/", "operator"),
        ("OPTIONS", "hosts/web-1/retire/?ask=post", "operator"),
        ("POST", "environments/prod/revisions/", "admin"),
        ("PUT", "environments/prod/secrets/KEY/", "admin"),
        ("POST", "users/", "admin"),
    ):
        assert f"needs the {role} role" in roleless.generic(method, f"/api/v1/{route}").json()["detail"], route


def test_a_refusal_names_the_role_that_would_be_enough(trimtab, api):
    make_agent("web-1", "prod")
    api.post("/api/v1/tenants/", {"name": "blue"})
    tenant = api.post("/api/v1/tokens/", {"description": "shop", "role": "tenant", "tenant": "blue"}).json()["secret"]

    for line, token, role in (
        ("maintenance start web-1", tenant, "operator"),
        ("ack 1", tenant, "operator"),
        ("silence add web-1", tenant, "operator"),
        ("silence list", tenant, "viewer"),
        ("env rollback prod", tenant, "admin"),
        ("env promote prod 0000000", tenant, "admin"),
        ("secret delete prod KEY", tenant, "admin"),
        ("secret delete prod KEY", make_token(role="viewer").secret, "admin"),
        ("maintenance start web-1", make_token(role="viewer").secret, "operator"),
        ("env rollback prod", make_token(role="viewer").secret, "admin"),
    ):
        assert re.findall(r"needs the (\w+) role", trimtab(*line.split(), token=token)[2]) == [role], line
