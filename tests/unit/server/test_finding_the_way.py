"""The console's menu, search and first steps, and how it shows commands and buttons."""

import html
import re
from dataclasses import replace
from html import unescape

import pytest
from django.urls import resolve, reverse

from apps.agents.models import Host
from apps.alerts.models import Delivery, Route
from apps.console.navigation import PLACES
from apps.core.pages.base import Page
from apps.environments.models import Rollout, Run
from apps.findings.actions import report
from apps.findings.models import Finding
from tests.support.addresses import page_views
from tests.support.rows import make_agent, observation, report_in_full, service_report
from tests.support.sites import event

TABS = [tab for place in PLACES for tab in place.tabs]


def links(page, nav):
    inside = re.search(f'<nav [^>]*aria-label="{nav}">(.*?)</nav>', page.text, re.DOTALL)[1]
    return re.findall(r'<a href="([^"]*)"( aria-current)?', inside)


def test_each_page_has_a_tab_and_each_tab_the_role_of_its_page():
    views = {tab: resolve(reverse(tab.name)).func.view_class for tab in TABS}
    placeless = {view.__name__ for view in page_views() if issubclass(view, Page) and not view.section}

    assert [tab for tab, view in views.items() if (view.section, view.role) != (tab.name, tab.role)] == []
    assert {getattr(view, "section", "") for view in page_views()} - {""} == {tab.name for tab in TABS}
    assert placeless <= {"ApiDocs", "ManualPage", "PasswordChange", "Search"}


def test_a_role_sees_only_its_tabs_and_the_page_marks_its_own(console_as):
    viewer, admin = (console_as(role).get("/system/") for role in ("viewer", "admin"))

    assert links(viewer, "Places") == links(admin, "Places")
    assert [path for path, marked in links(admin, "Places") if marked] == ["/system/"]
    assert links(admin, "Server")[:2] == [("/system/", " aria-current"), ("/audit/", "")]
    assert ("/users/" in admin.text, "/users/" in viewer.text) == (True, False)


def test_search_finds_a_label_as_it_is_shown_in_either_case(console, api):
    make_agent("a", labels={"tier": "front", "site": "München (Süd)"})
    make_agent("b", labels={"tier": "back", "side": "front", "site": "ΑΘΗΝΑ"})
    make_agent("bare")
    expected = {
        **{words: ["a"] for words in ("tier=front", "TIER=Front", "münchen", "SITE=MÜNCHEN", "(süd)", "front süd")},
        "αθηνα": ["b"],
        "tier=": ["a", "b"],
        "front": ["a", "b"],
        **{words: [] for words in ("u00fc", '"', "m.nchen", "ü.*", "[ü", "tier=%")},
    }

    found = {words: api.get("/api/v1/hosts/", {"q": words}).json()["results"] for words in expected}

    assert {words: [host["name"] for host in hosts] for words, hosts in found.items()} == expected
    assert [host.name for host in console.get("/search/", {"q": "MÜNCHEN"}).context["hosts"]] == ["a"]
    assert len(console.get("/join-tokens/", {"q": "tier=back"}).context["rows"]) == 1


def test_search_finds_the_tabs_that_one_may_open(console_as):
    assert "Server → Policies" in console_as("admin").get("/search/?q=polic").text
    assert "Nothing matches" in console_as("viewer").get("/search/?q=polic").text


def test_the_first_steps_are_ticked_by_what_has_happened(console):
    def done():
        return [step.name for step in console.get("/").context["steps"] if step.is_done]

    assert (done(), "First steps" in console.get("/").text) == ([], True)
    agent = make_agent()
    route = Route.objects.create(name="ops", recipients=["ops@example.org"])
    Delivery.objects.create(route=route, reason="test", state="failed")
    assert done() == ["host"]
    Delivery.objects.create(route=route, reason="test", state="sent")
    report_in_full(agent, service_report("trial"))
    assert done() == ["host", "route", "finding"]
    Delivery.objects.create(route=route, reason="opened", state="sent")
    assert "First steps" not in console.get("/").text


def test_the_first_steps_make_the_folder_that_they_later_write_to(console):
    page = html.unescape(console.get("/").text)
    (folder,) = set(re.findall(r"mkdir -p (\S+) && trimtab-agent run .*?--config-dir \1 ", page))

    assert f"> {folder}/trial.hcl" in page


@pytest.mark.parametrize("path", ["/search/", "/hosts/"])
def test_a_search_with_a_nul_is_refused_and_not_dropped(console, path):
    make_agent()
    answer = console.get(f"{path}?q=db%00")

    assert (answer.status_code, answer.text) == (400, "The request holds a NUL or a broken character.")


def test_the_first_steps_do_not_return_when_an_old_install_has_a_quiet_month(console):
    make_agent()
    Host.objects.update(joined_at="2020-01-01T00:00Z")

    assert "First steps" not in console.get("/").text


@pytest.mark.parametrize("path", ["/", "/findings/{}/"])
def test_only_what_an_app_names_as_a_command_is_offered_for_copying(console_as, path):
    command = "consul force-leave -- 'a`b<i>'"
    seen = replace(observation(), remedy=f"Mend `rm x`. Or run: {command} Then wait.", commands=[command, "absent"])
    report("test", [seen])

    page = console_as("viewer").get(path.format(Finding.objects.get().pk)).text

    assert [unescape(each) for each in re.findall('class="command"><pre>([^<]*)</pre><button', page)] == [command]
    assert ("<p>Mend `rm x`. Or run:</p>" in page, "<p>Then wait.</p>" in page) == (True, True)


def test_what_destroys_comes_last_and_never_leads(console):
    report_in_full(make_agent(), service_report("refused"))

    buttons = re.findall(r'<button type="button" (?:class="(\w+)" )?hx-[^>]*>([^<]*)<', console.get("/").text)

    assert buttons == [("lead", "Approve"), ("", "Sync now"), ("", "Acknowledge"), ("destroys", "Evict")]


def test_a_halted_rollout_and_its_finding_link_to_the_run_that_failed(console, site):
    site.push("good")
    (host,) = site.add()
    site.settle()
    host.events = lambda _: [event("failed", message="An older fault.")]
    host.run()
    host.events = lambda _: [event("failed", message="No such user.")]
    site.push("bad")
    site.settle()

    url = Run.objects.filter(summary__endswith="No such user.").last().get_absolute_url()

    assert {each.label: each.url for each in Finding.objects.get(kind="rollout.halted").buttons}[
        "Open failed run"
    ] == url
    assert f'href="{url}">Open failed run' in console.get(Rollout.objects.first().get_absolute_url()).text
