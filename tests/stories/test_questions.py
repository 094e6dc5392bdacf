"""A button acts on what its author saw, once, and says first what it destroys."""

import ast
import html
import re
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
from django.urls import resolve
from django.utils import timezone

import apps
from apps.agents.actions import retire_host, save_host
from apps.agents.models import Environment, Host
from apps.agents.observations import conflict
from apps.core import questions
from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry
from apps.core.pages.lists import ListPage
from apps.core.rest.questions import Questioned
from apps.environments.actions.environments import save_environment, save_rule
from apps.environments.models import Rollout, Rule
from apps.findings.actions import mute, report
from apps.findings.models import Finding, Quiet, Silence
from apps.operations.actions import hold
from apps.puppet.models import ClassSet
from apps.services.models import Ruling, Service
from tests.support.addresses import page_views
from tests.support.rows import make_agent, make_token, observation, report_in_full, service_report, writing_to
from tests.support.sites import event
from tests.support.specimens import keys_for, specimens_in, undone
from tests.support.url_table import CALLS

pytestmark = pytest.mark.one_stack  # but for those that run each question's queries

APPS = Path(apps.__path__[0])
# Anything else must ask. These take nothing away, and another button undoes them or they only ask for a look.
HARMLESS = {
    *("Acknowledge", "Mute for an hour", "Unmute", "Approve", "Allow", "Start", "Pause", "Unpause"),
    *("Probe", "Probe now", "Sync now", "Send test", "Unblock", "Lift quarantine"),
}
# Pressed twice, or for a namesake, these harm nothing.
NAMELESS = {"Sync now", "Send test", "Unblock", "Lift quarantine"}


def faults_of_buttons(source):
    """Reads each `Button(...)` and `BulkAction(...)`, so that it finds those of states that no test sets up."""
    tree = ast.parse(source)
    named = [node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute) and node.attr == "about"]
    for call in ast.walk(tree):
        if not (isinstance(call, ast.Call) and getattr(call.func, "id", "") in ("Button", "BulkAction") and call.args):
            continue
        given = dict(zip(("label", "target", "role", "confirm", "method"), call.args, strict=False))
        given |= {keyword.arg: keyword.value for keyword in call.keywords}
        label, method = (getattr(given.get(name), "value", None) for name in ("label", "method"))
        if method == "get":
            continue
        if label not in HARMLESS and getattr(given.get("confirm", ast.Constant("")), "value", None) == "":
            yield f"{ast.unparse(given['label'])} asks no question"
        if call.func.id == "Button" and label not in NAMELESS and call not in named:
            yield f"{ast.unparse(given['label'])} does not name its object"


def test_every_button_names_its_object_and_asks_unless_it_is_harmless():
    assert {
        str(path): found for path in APPS.rglob("*.py") if (found := list(faults_of_buttons(path.read_text())))
    } == {}
    assert len(list(faults_of_buttons('Button("Wipe", url, role)'))) == 2


def test_no_template_has_a_button_of_its_own_for_the_api():
    own = re.compile(r"hx-(post|delete)=\"{% url 'api:")
    assert [path.name for path in (APPS.parent / "templates").rglob("*.html") if own.search(path.read_text())] == []


@pytest.fixture
def specimens(monkeypatch, settings, tmp_path):
    return specimens_in(tmp_path, monkeypatch, settings)


def buttons_on(console, path):
    found = re.findall(r'<button [^>]*hx-(post|delete)="(/api/[^"]*)"([^>]*)>([^<]*)<', console.get(path).text)
    return {label: (method, html.unescape(url), "hx-confirm" in rest) for method, url, rest, label in found}


def ask(client, method, url):
    return client.options(f"{url}{'&' if '?' in url else '?'}ask={method}")


def stakes(client, method, url):
    return " ".join(ask(client, method, url).json()["stakes"])


@pytest.mark.both_stacks
def test_every_button_on_every_page_acts_on_what_was_seen_and_only_once(specimens, console):
    hold(timezone.now())
    templates = [path for method, path in CALLS if method == "GET" and not path.startswith(("/api/", "/v1/"))]
    paths = [each.format(**keys_for(each, specimens)) for each in templates if "manual" not in each]
    paths += [finding.get_absolute_url() for finding in Finding.objects.open()]
    offered = {(label, *button) for path in paths for label, button in buttons_on(console, path).items()}
    assert {"Retire host", "Roll back", "Evict", "Delete guest", "Resume"} <= {each[0] for each in offered}

    repeated = []
    for label, method, url, asks in sorted(each for each in offered if each[0] not in NAMELESS):
        press, entries = partial(console.generic, method.upper()), AuditEntry.objects.count()
        assert (press(f"{url}0").status_code, AuditEntry.objects.count()) == (409, entries), url
        if not asks or (question := ask(console, method, url)).status_code == 409:
            continue
        with undone():
            first = press(f"{url}&seen={question.json()['seen']}")
            entries = AuditEntry.objects.count()
            second = press(f"{url}&seen={question.json()['seen']}")
            is_own_refusal = first.status_code == 409 and "Nothing was done" not in first.text  # an image in use, say
            assert first.status_code < 300 or is_own_refusal, (label, first.text)
            repeated += [] if (second.status_code, AuditEntry.objects.count()) == (409, entries) else [url]
    assert repeated == []


@pytest.mark.both_stacks
def test_every_route_that_deletes_has_a_question_and_refuses_another_object(specimens, api):
    for template in (path for method, path in CALLS if method == "DELETE" and path.startswith("/api/")):
        path = template.format(**keys_for(template, specimens))
        assert issubclass(resolve(path).func.cls, Questioned), template
        assert (ask(api, "delete", path).status_code, api.delete(f"{path}?about=other").status_code) == (200, 409), path


@pytest.mark.both_stacks
def test_every_bulk_question_names_the_rows_and_does_nothing(specimens, console):
    entries = AuditEntry.objects.count()
    lists = [path for view, path in page_views().items() if issubclass(view, ListPage) and path]
    asked = 0
    for path in lists:
        page = console.get(path).text
        rows = re.findall(r'name="row" value="([^"]*)"', page)
        for label in re.findall(r'name="action" value="([^"]*)"[^>]*hx-confirm', page):
            question = console.post(path, {"action": label, "row": rows, "ask": "1"}).json()
            assert question["stakes"][0].startswith(f"Ticked ({len(rows)}): "), (path, label)
            asked += 1
    assert (asked > 10, AuditEntry.objects.count()) == (True, entries)


@pytest.mark.both_stacks
def test_a_takeover_names_the_agent_that_it_locks_out_and_is_approved_once(specimens, api):
    (button,) = conflict(specimens["contenders"]).actions

    assert str(specimens["agents"]) in stakes(api, "post", button.url)
    assert [api.post(button.url).status_code for _ in range(2)] == [204, 409]


def test_a_question_is_for_those_who_may_act(specimens, api_as):
    instance = f"/api/v1/instances/{specimens['instances'].pk}/"
    rival = api_as("tenant", tenant=type(specimens["tenants"]).objects.create(name="rival"))

    assert ask(api_as("viewer"), "post", "/api/v1/hosts/kvm-1/retire/").status_code == 403
    assert ask(rival, "delete", instance).status_code == 404
    assert ask(api_as("tenant", tenant=specimens["tenants"]), "delete", instance).status_code == 200
    assert api_as(deploys=["other"]).post("/api/v1/hosts/host-00/noop/?about=0").status_code == 403


@pytest.mark.parametrize("seen", ["", "x", "9" * 40 + ".a", "1.other"])
def test_an_answer_to_no_question_does_nothing(api, seen):
    make_agent()
    assert api.post(f"/api/v1/hosts/web-1/retire/?seen={seen}").status_code == 409
    assert Host.objects.in_service().exists()


# Rollouts


def test_two_people_who_confirm_a_rollback_go_back_once(site, console):
    site.add()
    for text in ("old", "good", "bad"):
        rollout = site.push(text)
        site.settle()
    method, url, _ = buttons_on(console, "/environments/prod/")["Roll back"]
    said = stakes(console, method, url)
    assert f"prod goes from {rollout.short_revision} back to {rollout.previous().short_revision}" in said
    assert "Hosts (1): host-00. Files of the revision that change (1): site.yaml." in said

    assert console.post(url).status_code == 201
    site.settle()
    second = console.post(url)
    site.settle()

    assert (second.status_code, site.holding()) == (409, ["good"])
    assert f"admin has given prod revision {rollout.previous().short_revision}" in second.json()["detail"]


@pytest.fixture
def halted(site):
    site.push("good")
    site.add(3)
    site.settle()
    for host in site.hosts:
        host.events = lambda resources: [event("failed")] if resources[0].content == "bad" else []
    rollout = site.push("bad")
    site.settle()
    return rollout


def test_resume_overlooks_only_the_halt_that_was_seen(site, halted, console):
    method, url, _ = buttons_on(console, halted.get_absolute_url())["Resume"]
    assert stakes(console, method, url).endswith("(1): host-00.")
    assert console.post(url).status_code == 200
    site.settle()

    second = console.post(url)

    assert (second.status_code, Rollout.objects.first().state) == (409, "halted")
    assert "halted for another reason" in second.json()["detail"]


@pytest.mark.both_stacks
def test_promote_says_that_the_revision_halted_also_once_it_is_replaced(site, halted, console, api):
    page = f"/rollouts/{halted.pk}/promote/"
    assert "This revision halted in prod." in console.get(page).text
    assert "This revision" not in console.get(f"/rollouts/{halted.previous().pk}/promote/").text

    with undone():
        site.push("fixed")
        assert "This revision halted in prod." in console.get(page).text
    api.post("/api/v1/environments/prod/rollback/")
    assert "This revision was rolled back in prod, after it halted." in console.get(page).text


def test_promote_does_not_replace_a_rollout_that_its_author_has_not_seen(site, console):
    page = f"/rollouts/{site.push('staged', 'staging').pk}/promote/"

    def form(text):
        return {"environment": "prod", **dict(re.findall(r'name="(newest|warned)" value="([^"]*)"', text))}

    opened = console.get(page)
    hotfix = site.push("hotfix")
    refused = console.post(page, form(opened.text))

    assert (refused.status_code, Rollout.objects.first()) == (409, hotfix)
    assert hotfix.short_revision in refused.text
    assert console.post(page, form(refused.text)).status_code == 302


def test_deleting_an_environment_names_its_classes_and_no_value(site, console):
    environment = site.push("only").environment
    save_environment(environment, actor=SYSTEM, variables={"password": "hunter2"})
    ClassSet.objects.create(environment=environment, classes={"ntp": {}, "nginx": {}}, parameters={"key": "hunter2"})

    asked = console.post("/environments/", {"action": "Delete", "row": environment.pk, "ask": "1"})

    assert "classes that are deleted (2): nginx of environment prod, ntp of environment prod." in asked.text
    assert ("Rollouts that are deleted (2)" in asked.text, "hunter2" in asked.text) == (True, False)


# Hosts and services


@pytest.mark.both_stacks
def test_retiring_a_hypervisor_counts_its_guests_and_a_new_guest_voids_the_answer(cloud, console):
    cloud.add("kvm-1")
    first = cloud.launch()
    method, url, _ = buttons_on(console, "/hosts/kvm-1/")["Retire host"]
    question = ask(console, method, url).json()
    assert f"joins again (1): {first}." in " ".join(question["stakes"])

    second = cloud.launch()
    refused = console.post(f"{url}&seen={question['seen']}")

    assert (refused.status_code, str(second) in refused.text, Host.objects.in_service().count()) == (409, True, 1)


def test_a_button_spares_the_next_host_of_that_name(console):
    old = make_agent().host
    offered = buttons_on(console, "/hosts/web-1/")
    retire_host(old, actor=SYSTEM)
    assert console.post(offered["Retire host"][1]).status_code == 409

    new = make_agent()

    assert [console.post(offered[label][1]).status_code for label in ("Retire host", "Revoke agent")] == [409, 409]
    assert Host.objects.in_service().get().own_agent() == new


def test_a_bulk_action_is_refused_if_more_is_at_stake_than_was_asked(console):
    agent, token = make_agent(), make_token(writing_to("web"))
    ticked = {"action": "Retire", "row": agent.host_id}
    seen = console.post("/hosts/", {**ticked, "ask": "1"}).json()["seen"]
    report_in_full(agent, service_report("web", token))

    refused = console.post("/hosts/", {**ticked, "seen": seen})

    assert (refused.status_code, "leave the catalog (1): web on web-1." in refused.text) == (409, True)
    seen = console.post("/hosts/", {**ticked, "ask": "1"}).json()["seen"]
    assert [console.post("/hosts/", {**ticked, "seen": seen}).status_code for _ in range(2)] == [200, 409]


def test_approve_is_of_the_name_that_was_seen(console):
    agent = make_agent()
    report_in_full(agent, service_report("web", id="one"))
    url = buttons_on(console, Service.objects.get().get_absolute_url())["Approve"][1]
    report_in_full(agent, service_report("payments", id="one"), seq=2)

    assert (console.post(url).status_code, Ruling.objects.count()) == (409, 0)


@pytest.mark.both_stacks
def test_approving_all_zombies_leaves_them_when_there_are_more(console, clock):
    agent = make_agent()
    hold(timezone.now())
    clock.advance(1)
    report_in_full(agent, service_report("known"))
    url = buttons_on(console, "/")["Approve new zombies (1)"][1]
    report_in_full(agent, service_report("known"), service_report("unseen"), seq=2)

    refused = console.post(url)

    assert (refused.status_code, "unseen on web-1" in refused.text, Ruling.objects.count()) == (409, True, 0)
    assert console.post(buttons_on(console, "/")["Approve new zombies (2)"][1]).json() == {"detail": "Approved 2."}


def test_a_retired_host_keeps_a_page(cloud, console):
    cloud.add("kvm-1")
    retire_host(Host.objects.get(), actor=SYSTEM)

    for path in ("/hosts/kvm-1/", "/hypervisors/kvm-1/"):
        page = console.get(path, follow=True)
        assert (page.status_code, "Its name is free" in page.text) == (200, True)
    assert console.get("/hosts/kvm-1/", headers={"HX-Request": "true"})["HX-Refresh"] == "true"
    assert console.get("/hosts/never/").status_code == 404


@pytest.mark.both_stacks
def test_a_long_stake_is_counted_and_cut_short():
    assert str(questions.Stake("Hosts", (f"h{n:04}" for n in range(1200)))).endswith("h0007 and 1,192 more.")


# Findings


def test_a_group_that_has_grown_is_not_acknowledged(console):
    report("scope", [observation("a", group="cause")])
    url = buttons_on(console, "/")["Acknowledge"][1]
    report("scope", [observation("a", group="cause"), observation("b", group="cause")])

    refused = console.post(url)

    assert (refused.status_code, "b on web-1" in refused.text) == (409, True)
    assert not Finding.objects.exclude(acknowledged_at=None).exists()
    url = buttons_on(console, "/")["Acknowledge"][1]
    assert [console.post(url).status_code for _ in range(2)] == [200, 409]


def test_mute_for_an_hour_does_not_shorten_a_longer_mute(console, clock):
    report("scope", [observation("a"), observation("b")])
    long, other = Finding.objects.order_by("subject")
    mute(long, clock.now + timedelta(days=1), actor=SYSTEM)

    answer = console.post("/findings/", {"action": "Mute for an hour", "row": [long.pk, other.pk]})

    assert "muted for longer already" in answer.text
    left = [each.muted_until - clock.now for each in Finding.objects.order_by("subject")]
    assert left == [timedelta(days=1), timedelta(hours=1)]


@pytest.mark.both_stacks
def test_silences_and_mutes_end_with_their_host(clock):
    old, later = make_agent().host, clock.now + timedelta(days=7)
    Silence.objects.create(host="WEB-1", starts_at=clock.now, ends_at=later)
    Silence.objects.create(host="web-1", starts_at=later - timedelta(days=1), ends_at=later)
    pattern = Silence.objects.create(host="db-*", starts_at=clock.now, ends_at=later)
    report("scope", [observation("muted"), observation("silenced")])
    mute(Finding.objects.get(subject="muted"), later, actor=SYSTEM)

    def quiet():
        return [each.is_quiet(Quiet.at(clock.now)) for each in Finding.objects.open()]

    retire_host(old, actor=SYSTEM)
    assert quiet() == [True, True]  # what is about to end must not alert first
    report("scope", [])
    make_agent()
    report("scope", [observation("muted"), observation("silenced")])

    assert quiet() == [False, False]
    assert [each for each in Silence.objects.all() if each.state != "ended"] == [pattern]


# What a form matches

SILENCE = {"starts_at": "2020-01-01T00:00", "ends_at": "2100-01-01T00:00"}


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("web-1, vm", "is a list"), ("web-1 vm", "is a list"), ("{web,db}-1", "is a list"), ("^web.*", "No host's name")],
)
def test_a_list_in_a_pattern_is_refused_with_the_cause(api, pattern, cause):
    Environment.default()
    for route, body in {
        "silences": {"host": pattern, "ends_at": "2100-01-01T00:00Z"},
        "rules": {"name": pattern, "environment": "default"},
        "join-tokens": {"name": pattern},
    }.items():
        answer = api.post(f"/api/v1/{route}/", body)
        assert (answer.status_code, cause in answer.text) == (400, True), route


@pytest.mark.both_stacks
def test_a_silence_says_what_it_matches_before_and_after_saving(console):
    make_agent("web-1"), make_agent("db-1")
    report("scope", [observation()])

    def before(**typed):
        return console.post("/silences/new/?matches", typed).json()

    said = "Hosts that it matches (1): web-1. Open findings that it covers: 1."
    assert before(host="web-*") == {"tone": "plain", "text": said}
    assert "is a list" in before(host="web-1, vm")["text"]
    assert "no list or pattern" in before(environment="prod, test")["text"]
    assert (before(host="vm", **SILENCE)["tone"], Silence.objects.count()) == ("warn", 0)
    assert said in console.post("/silences/new/", {"host": "web-*", **SILENCE}, follow=True).text
    saved = console.post("/silences/new/", {"host": "vm", **SILENCE}, follow=True).text
    assert 'banner warn" role="status">Saved the silence vm. It matches no host now.' in saved


@pytest.mark.both_stacks
def test_a_rule_says_whom_it_selects_and_why_not_the_others(console):
    prod, test = (Environment.objects.create(name=name) for name in ("prod", "test"))
    make_agent("web-1", name="web-1"), make_agent("web-2"), make_agent("web-3", name="web-3")
    save_host(make_agent("web-4").host, actor=SYSTEM, pin=test)
    save_rule(Rule(environment=test, name="web-3"), actor=SYSTEM)
    typed = {"environment": prod.pk, "name": "web-*"}

    said = console.post("/rules/new/?matches", typed).json()["text"]

    assert said == (
        "Hosts that it selects (1): web-1. Hosts that move (1): web-1 from default to prod. "
        "Hosts that match, but only on their own word, and prod is not open to claims (1): web-2. "
        "Hosts that match, but an earlier rule selects (1): web-3. Hosts that match, but are pinned (1): web-4."
    )
    assert "selects (2): web-1, web-3." in console.post("/rules/new/?matches", {**typed, "position": 1}).text
    assert "Hosts that it selects (1): web-1." in console.post("/rules/new/", typed, follow=True).text
    assert "It selects no host now." in console.post("/rules/new/", {**typed, "name": "vm*"}, follow=True).text
    rule = f"/api/v1/rules/{Rule.objects.get(name='web-*').pk}/"
    assert stakes(console, "delete", rule) == "Hosts that move (1): web-1 from prod to default."


@pytest.mark.both_stacks
def test_a_route_names_the_environments_that_do_not_exist(console):
    make_agent("web-1", "prod")
    said = console.post("/alert-routes/new/?matches", {"environments": "prod, prdo", "severity": "warning"}).json()
    assert (said["tone"], said["text"].endswith("do not exist (1): prdo.")) == ("warn", True)
