import csv
import io
from dataclasses import replace

import pytest
from django.apps import apps
from django.test import Client
from django.urls import reverse

from apps.access.models import User
from apps.agents.models import Agent, Host, JoinToken
from apps.alerts.models import Route
from apps.core import pulses, queues
from apps.core.pages.cells import page_button
from apps.findings.actions import report
from apps.findings.models import Finding, Silence
from tests.support.edits import post_form
from tests.support.rows import make_agent, make_token, observation, report_in_full, service_report, writing_to

HTMX = {"HX-Request": "true"}


def add_hosts(numbers):
    for number in numbers:
        token = make_token(writing_to("web"))
        agent = make_agent(f"web-{number}", f"environment-{number}")
        report_in_full(agent, service_report("web", token, "passing"), service_report(f"refused-{number}"))


def test_formulas_stay_text_in_csv(console):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", ' =HYPERLINK("x","y")', "plain"]
    report_in_full(make_agent(), *(service_report(name) for name in names))

    rows = list(csv.DictReader(io.StringIO(console.get("/services/?export=csv").text)))

    assert sorted(row["ID"] for row in rows) == sorted(["plain", *(f"'{name}" for name in names[:-1])])


def test_a_list_sorts_pages_and_exports_what_its_filters_match(console):
    report_in_full(
        make_agent("host"), *(service_report(f"web-{number:02}") for number in range(55)), service_report("db")
    )

    page = console.get("/services/?q=web&sort=-service_id&page=2")

    assert [dict(row["cells"])["ID"].text for row in page.context["rows"]] == [
        f"web-0{number}" for number in (4, 3, 2, 1, 0)
    ]
    assert len(console.get("/services/?q=web&export=csv").text.splitlines()) == 56
    assert "cannot be used" in console.get("/services/?sync=nonsense").text
    assert console.get("/services/?sort=token_digest&page=x").status_code == 200


def test_an_empty_list_gives_the_command_that_fills_it(console):
    assert "trimtab-agent run --server" in console.get("/hosts/").text
    assert "Nothing matches" in console.get("/hosts/?q=x").text


def test_a_page_that_has_not_changed_is_not_sent_again(console, clock):
    add_hosts([0])
    first = console.get("/", headers=HTMX)
    seen = {**HTMX, "X-Trimtab-Seen": first["X-Trimtab-Seen"]}
    assert "<html" not in first.text
    assert console.get("/", headers=seen).status_code == 204

    add_hosts([1])
    assert console.get("/", headers=seen).status_code == 200


def test_a_bulk_action_passes_over_a_refused_row_and_says_why(console, console_as):
    console_as("viewer")
    response = console.post(
        "/users/", {"action": "Delete", "row": [user.pk for user in User.objects.all()]}, headers=HTMX
    )

    assert (response.status_code, [user.username for user in User.objects.all()]) == (409, ["admin"])
    assert "done for 1, refused for 1" in response.text
    assert "last admin" in response.text


def test_the_forms_save_what_was_typed(console):
    add_hosts([0])
    finding = Finding.objects.get()
    times = {"starts_at": "2100-01-01T00:00", "ends_at": "2100-01-02T00:00"}
    route = {"name": "ops", "recipients": "a@example.org, b@example.org", "severity": "critical", "enabled": "on"}

    post_form(console, "/hosts/web-0/edit/", {"labels": "tier = front\r\n\r\nrack=7"})
    console.post("/silences/new/", {"labels": "tier=front", **times})
    console.post("/alert-routes/new/", {**route, "kinds": ["service.zombie"]})
    console.post(
        "/users/new/", {"username": "new", "role": "viewer", "is_active": "on", "password": "a long passphrase"}
    )
    post_form(console, f"/findings/{finding.pk}/mute/", {"until": times["ends_at"]})
    joining = console.post(
        "/join-tokens/new/", {"max_uses": 2, "expires_at": times["ends_at"], "environment": "default"}
    )

    assert (Host.objects.get().labels, Host.objects.get().pinned) == ({"tier": "front", "rack": "7"}, False)
    assert Silence.objects.get().labels == {"tier": "front"}
    assert (Route.objects.get().recipients, Route.objects.get().kinds) == (
        ["a@example.org", "b@example.org"],
        ["service.zombie"],
    )
    assert User.objects.get(username="new").check_password("a long passphrase")
    assert Finding.objects.get().muted_until.year == 2100
    assert (JoinToken.objects.first().environment.name, "--join ttj_" in joining.text) == ("default", True)


@pytest.mark.parametrize(
    ("path", "typed", "words"),
    [
        ("/silences/new/", {"labels": "tier", "reason": "kept"}, "is not key=value"),
        ("/alert-routes/new/", {"name": "kept", "recipients": "ops"}, "is not an email address"),
        ("/users/new/", {"username": "kept", "role": "viewer", "password": "short"}, "too short"),
    ],
)
def test_a_form_with_a_fault_names_it_and_keeps_what_was_typed(console, path, typed, words):
    response = console.post(path, typed)

    assert (response.status_code, words in response.text, 'value="kept"' in response.text) == (400, True, True)


def test_a_stopped_worker_shows_in_the_console_and_in_the_health_check(console, clock):
    for name in (pulses.BEAT, *queues.ALL):
        pulses.note(name)
    assert console.get("/healthz/full").status_code == 200

    clock.advance(30)
    pulses.note(pulses.BEAT)

    assert (console.get("/healthz").status_code, console.get("/healthz/full").status_code) == (200, 503)
    assert "No pulse from the worker:" in console.get("/").text


def test_the_admin_shows_every_model_hides_credentials_and_changes_nothing(console, console_as):
    add_hosts([0])
    secrets = [Agent.objects.get().session, Agent.objects.get().digest, JoinToken.objects.get().digest, "md5$"]
    User.objects.create(username="other", password="md5$salt$hash")
    index = console.get("/admin/").text
    for model in (model for model in apps.get_models() if model.__module__.startswith("apps.")):
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}"
        pages = [console.get(reverse(f"{name}_changelist"))]
        assert reverse(f"{name}_changelist") in index
        assert console.get(reverse(f"{name}_add")).status_code == 403
        if row := model.objects.last():
            pages.append(console.get(reverse(f"{name}_change", args=[row.pk])))
            assert console.post(reverse(f"{name}_change", args=[row.pk])).status_code == 403
            assert console.post(reverse(f"{name}_delete", args=[row.pk]), {"post": "yes"}).status_code == 403
        assert {page.status_code for page in pages} == {200}, name
        assert [secret for secret in secrets for page in pages if secret in page.text] == [], name
    assert console_as("operator").get("/admin/", follow=True).status_code == 403


def test_a_route_for_an_environment_that_does_not_exist_is_pointed_out(console):
    Route.objects.create(name="ops", recipients=["ops@example.org"], environments=["environment-0"])
    assert "The alert route ops names the environment “environment-0”" in console.get("/").text

    add_hosts([0])
    assert "names the environment" not in console.get("/").text


def test_only_a_user_who_has_a_password_is_offered_to_keep_it(console):
    assert "keep the present one" not in console.get("/users/new/").text
    assert "keep the present one" in console.get(f"/users/{User.objects.get().pk}/").text


@pytest.mark.parametrize(("smtp", "more"), [("mail.invalid", ""), ("", " Mail also needs TRIMTAB_EMAIL_URL.")])
def test_with_no_route_the_notice_is_of_all_alerts(console, settings, smtp, more):
    settings.EMAIL_HOST = smtp

    assert f"Nobody is alerted: no route is enabled.{more} <a" in console.get("/").text


def test_no_button_leads_to_the_page_that_it_is_on(console):
    host = make_agent("web").host
    report("test", [replace(observation(host="web"), actions=[page_button("Open host", host.get_absolute_url())])])

    assert "Open host" in console.get("/").text
    assert "Open host" not in console.get(host.get_absolute_url()).text


def test_the_manual_opens_at_its_first_page(console):
    assert "<title>Concepts" in console.get("/manual/").text


def test_djangos_own_refusals_are_in_the_consoles_style(console):
    answers = {
        "Form not accepted": Client(enforce_csrf_checks=True).post("/login/"),
        "Refused": console.get("/admin/agents/host/add/"),
        "Bad request": console.get("/admin/agents/host/?name=web"),
    }

    assert [title for title, answer in answers.items() if f"<title>{title} · Trimtab" not in answer.text] == []


@pytest.mark.parametrize(("role", "may"), [("viewer", False), ("operator", True)])
def test_a_launch_and_an_upload_are_offered_only_to_those_who_may(console_as, role, may):
    console = console_as(role)

    assert (">Launch</a>" in console.get("/instances/").text) == may
    assert (">Upload an image</a>" in console.get("/instances/new/").text) == may


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_command_for_a_first_hypervisor_allows_plain_http_only_if_it_must(console, settings, scheme):
    settings.PUBLIC_URL = f"{scheme}://127.0.0.1:8000"

    assert ("--allow-plain-http" in console.get("/hypervisors/").text) == (scheme == "http")


def test_a_tokens_policies_and_rights_share_one_column(console):
    token = make_token(writing_to("web"), service_identities=["db"], deploys=["staging"])

    assert f"{token.policies.get()}, registers db, deploys to staging" in console.get("/tokens/?export=csv").text


@pytest.mark.parametrize(
    ("path", "hint", "may", "may_not"),
    [
        ("/", "Make a join token", "admin", "operator"),
        ("/hosts/", "--join SECRET", "admin", "operator"),
        (reverse("routes"), "Add a route", "admin", "operator"),
        (reverse("deliveries"), "Send test", "operator", "viewer"),
        ("/silences/", "Set one before", "operator", "viewer"),
        ("/instances/", "press Launch", "operator", "viewer"),
        ("/images/", "disk.qcow2", "operator", "viewer"),
    ],
)
def test_an_empty_list_tells_only_those_who_may_how_to_fill_it(console_as, path, hint, may, may_not):
    assert hint in console_as(may).get(path).text
    assert hint not in console_as(may_not).get(path).text
