"""The server's side of templates that follow the catalog."""

import asyncio
from itertools import pairwise

import pytest

from apps.agents.models import Host
from apps.core import changes, sight
from apps.core.actor import SYSTEM
from apps.core.live import ChangeFeed
from apps.environments import tasks
from apps.environments.actions.environments import pause, save_environment, set_noop
from apps.environments.actions.secrets import set_secret
from apps.environments.models import Admission, HostConfig, ServiceList
from apps.environments.runs import catalogs, orders, renders
from apps.environments.service_lists import live, updates
from apps.environments.service_lists.decisions import BURST, FLAPPING_GAP, SETTLE_SECONDS, Pace
from apps.findings.actions import report
from apps.findings.kinds import Kind
from apps.findings.models import Finding
from tests.support.rows import make_agent, make_token, observation, report_in_full, service_report
from tests.support.sites import event
from tests.support.waiting import PATIENCE
from trimtab_agent.shared import runs
from trimtab_agent.shared.catalog import service_topic

URL = "/api/v1/environments/prod/"


def listing(call='services("api")', word=""):
    template = f"{word}{{{{ {call} | map(attribute='id') | join(',') }}}}"
    return {"site.yaml": b"resources: [{type: file, path: /etc/lb, template: lb}]", "files/lb": template.encode()}


class Backend:
    def __init__(self, environment="prod"):
        self.agent, self.seq = make_agent(f"backend-{environment}", environment), 0
        self.token = make_token('service_prefix "" { policy = "write" }')

    def has(self, **statuses):
        """The lists then have their turn."""
        self.seq += 1
        reports = [service_report("api", self.token, status, id=key, tags=(key,)) for key, status in statuses.items()]
        report_in_full(self.agent, *reports, seq=self.seq)
        follow()


def follow():
    updates.update([row.pk for row in updates.followed_lists()])
    tasks.tend_service_lists()


def content(host):
    answer = host.ask()
    return answer.error or answer.resources[0].content


def rendered(host, basis):
    return [file.content for file in renders.render(host.agent, runs.RenderAsk(basis, {})).files]


def open_findings():
    return list(Finding.objects.open().filter(kind__startswith="template."))


@pytest.fixture
def backend(site):
    backend = Backend()
    backend.has(b="passing", a="passing", c="warning", d="critical")
    site.push(listing())
    site.settle()
    site.add(2)
    return backend


def test_only_a_change_of_the_passing_instances_orders_a_render_and_no_run(site, backend):
    def given():
        return orders.as_sent(site.hosts[0].agent.host_id)

    before = given()
    backend.has(b="passing", a="passing", c="critical")
    assert (content(site.hosts[0]), given()) == ("a,b", before)

    backend.has(b="passing", a="critical")
    assert (content(site.hosts[0]), given().run) == ("b", before.run)
    assert given().render > before.render


def test_an_emptied_list_is_kept_for_new_revisions_and_hosts_under_one_finding(site, backend):
    backend.has(a="critical")
    site.push(listing(word="new "))
    site.settle()
    site.add()
    report("test", [observation("api", Kind.SERVICE_DOWN, group="a silent host")])
    follow()

    assert site.holding() == ["new a,b"] * 3
    (held,) = open_findings()
    assert (held.kind, len(held.spans)) == (Kind.TEMPLATE_HELD, 3)
    assert held.group == Finding.objects.get(scope="test").group


def test_a_list_that_may_be_empty_empties_and_the_list_it_replaced_is_forgotten(site, backend):
    backend.has()
    site.push(listing('services("API", allow_empty=true)'))
    site.settle()
    follow()

    assert (site.holding(), open_findings(), ServiceList.objects.count()) == (["", ""], [], 1)
    assert Finding.objects.get(kind=Kind.TEMPLATE_HELD).ended_deliberately


def test_while_trimtab_is_blind_a_list_stands_still(site, backend, monkeypatch):
    with monkeypatch.context() as blind:
        blind.setattr(sight, "why_blind", lambda: "No pulse.")
        follow()
        assert open_findings() == []
        backend.has(a="passing")
        assert (content(site.hosts[0]), ["blind" in each.cause for each in open_findings()]) == ("a,b", [True])
    follow()
    assert (content(site.hosts[0]), open_findings()) == ("a", [])


def test_a_render_takes_up_no_variable_and_fetches_no_rollout(site, backend):
    site.push(listing(word="{{ vars.word | default('old') }} "))
    site.settle()
    bases = {host: host.ask().basis for host in site.hosts}
    save_environment(site.hosts[0].host.environment, actor=SYSTEM, variables={"word": "new"})
    site.tend()
    backend.has(a="passing")

    assert sorted(rendered(host, basis) for host, basis in bases.items()) == [[], ["old a"]]
    assert not Admission.objects.latest("pk").fetched


@pytest.mark.parametrize(
    "hold",
    [
        lambda host: pause(host.environment, actor=SYSTEM),
        lambda host: set_noop(host, True, actor=SYSTEM),
        lambda host: Host.objects.filter(pk=host.pk).update(labels={"tier": "back"}),
    ],
    ids=["paused", "noop", "relabelled"],
)
def test_a_host_that_is_held_or_due_another_catalog_is_rendered_nothing(site, backend, hold):
    host = site.hosts[0]
    basis = host.ask().basis
    assert rendered(host, basis) == ["a,b"]
    hold(host.host)
    assert rendered(host, basis) == []


def test_a_secret_that_only_a_render_reads_is_masked_from_then_on(site, backend):
    set_secret(site.hosts[0].host.environment, "DB", "hunter2-long", actor=SYSTEM)
    site.push(listing(word='{% if services("api") | length == 1 %}{{ secrets.DB }}{% endif %}'))
    site.settle()
    host = site.hosts[0]
    basis = host.ask().basis
    backend.has(a="passing")

    answer = renders.render(host.agent, runs.RenderAsk(basis, {}))
    assert (answer.files[0].sensitive, answer.secrets) == (True, ("hunter2-long",))
    assert len(HostConfig.of(host.host).secrets) == 1


def test_failed_renders_are_one_cause_and_halt_no_rollout(site, backend):
    backend.has(a="passing")
    rollout = site.push(listing(word="new "))
    site.tend()
    for host in site.hosts:
        host.report((event("failed"),), trigger="services", rollout=rollout.pk)
    rollout.refresh_from_db()

    assert [each.kind for each in open_findings()] == [Kind.TEMPLATE_FAILED] * 2
    assert (len({each.group for each in open_findings()}), rollout.state) == (1, "rolling")
    site.hosts[0].report(trigger="services")
    site.hosts[1].run()
    assert open_findings() == []


def test_a_host_whose_new_revision_does_not_compile_is_said_to_have_stopped_following(site, backend):
    def causes():
        return [each.cause for each in Finding.objects.open().filter(kind=Kind.RUN_FAILED)]

    site.hosts[0].run(error="An instance lacks a key.")
    assert ["do not follow their services" in each for each in causes()] == [False]

    site.push(listing(word="{{ facts.missing }}"))
    site.settle()

    assert ["do not follow their services" in each for each in causes()] == [True]


def test_another_environments_instances_need_its_name_and_an_admins_leave(site, api, api_as):
    Backend("shared").has(a="passing", b="passing")
    site.push(listing())
    site.settle()
    (host,) = site.add()
    follow()
    assert (content(host), '"shared/api"' in open_findings()[0].remedy) == ("", True)

    site.push(listing('services("api", environment="shared", tag="B")'))
    site.tend()
    assert 'may not read "shared/api"; an admin can add it' in content(host)
    assert api_as(deploys=["prod"]).patch(URL, {"readable_services": ["shared/*"]}).status_code == 403
    assert "ENVIRONMENT/SERVICE" in api.patch(URL, {"readable_services": ["api"]}).text
    api.patch(URL, {"readable_services": ["Shared/a*"]})
    assert content(host) == "b"
    api.patch(URL, {"readable_services": []})
    assert "may not read" in content(host)
    assert [row.source for row in updates.followed_lists()] == ["prod"]


def test_an_agent_that_cannot_follow_is_told_to_upgrade(site, backend):
    given = site.hosts[0].ask().assignment
    answer = catalogs.catalog(site.hosts[0].agent, runs.CatalogAsk(given.environment, given.rollout, {}))
    assert (answer.resources, "too old for services()" in answer.error) == ((), True)


def test_a_list_that_never_rests_is_neither_starved_nor_stormed_and_is_prompt_again_after():
    pace, changes = Pace(), []
    for now in (tick / 10 for tick in range(1200)):
        if pace.is_due(now):
            pace.compared()
            pace.changed(now)
            changes.append(now)

    gaps = [round(later - earlier, 1) for earlier, later in pairwise(changes)]
    assert (changes[0], len(changes) <= BURST + 120 / FLAPPING_GAP) == (SETTLE_SECONDS, True)
    assert min(gaps) >= 1
    assert max(gaps) <= FLAPPING_GAP + 0.1
    pace.compared()
    assert [pace.is_due(now) for now in (130, 130.4)] == [False, True]


def test_the_watch_sleeps_until_a_lists_service_moves(monkeypatch):
    moved, compared = {}, []
    monkeypatch.setattr(changes, "changed_since", lambda index: moved)
    monkeypatch.setattr(updates, "followed_lists", lambda: [ServiceList(pk=1, service="api", index=1)])
    monkeypatch.setattr(updates, "update", lambda keys, is_long: compared.append(list(keys)) or False)
    monkeypatch.setattr(live, "SECONDS_WHILE_SEEING", 3600)

    async def follow_one_change(watch):
        count = len(compared)
        while len(compared) == count:
            await watch.wait()
            await watch.look()

    async def scenario():
        watch = live.ListWatch(feed := ChangeFeed(), lambda: None)
        await watch.look()
        await follow_one_change(watch)
        waiting = asyncio.create_task(watch.wait())
        moved[service_topic("other")] = feed.index + 1
        await feed.catch_up()
        assert not (await asyncio.wait([waiting], timeout=0.2))[0]
        moved[service_topic("api")] = feed.index + 1
        await feed.catch_up()
        await waiting
        await follow_one_change(watch)

    asyncio.run(asyncio.wait_for(scenario(), PATIENCE))
    assert compared == [[1], [1]]
