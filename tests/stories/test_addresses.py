"""An instance's addresses, its name in DNS, and the way to log in."""

import html
import re
from importlib import import_module

import pytest
from django.apps import apps
from django.test import Client

from apps.access.models import Tenant, User
from apps.agents.actions import retire_host
from apps.core import changes, sight
from apps.core.actor import SYSTEM
from apps.hypervisors.actions.instances import delete_instance, start_instance, stop_instance
from apps.hypervisors.addresses import judge
from apps.hypervisors.models import Hypervisor, Image, Instance
from apps.services.slices import load_slice
from tests.stories.test_instances_api import KEY
from tests.support.fleet import READ_ALL
from tests.support.rows import make_token
from tests.unit.server.test_gateway import Front
from trimtab_agent.shared import catalog, guests, wire
from trimtab_agent.shared.catalog import ListedGuest
from trimtab_agent.shared.credentials import proof_of
from trimtab_agent.shared.guests import Leases

pytestmark = pytest.mark.both_stacks
IP = "10.0.0.5"


@pytest.fixture
def host(cloud):
    host = cloud.add("hv")
    host.networks = ("lan",)
    host.report(bridges=("br0",))
    return host


def lease(host, instance, *addresses, **fields):
    host.change(instance.attempts.get().pk, leases=Leases(addresses, **fields))
    host.report()


@pytest.fixture
def web(cloud, host):
    instance = cloud.launch(name="Web", tenant="acme", network="lan", ssh_keys=[KEY])
    lease(host, instance, IP)
    return instance


def shown(api, instance):
    found = api.get(f"/api/v1/instances/{instance.pk}/").json()
    return found["addresses"], found["address_state"], found["address_reason"]


def in_dns(tenant="acme"):
    return load_slice(catalog.tenant_topic(tenant)).tenants.get(tenant, {})


def page_of(console, instance):
    return html.unescape(console.get(instance.get_absolute_url()).text)


def member_of(tenant):
    client = Client()
    client.force_login(User.objects.create(username=f"of-{tenant}", role="tenant", tenant=tenant))
    return client


def test_an_address_shows_in_the_api_the_list_and_dns_and_is_announced_only_when_it_changes(web, host, api, console):
    assert shown(api, web) == ([IP], "known", "")
    assert (in_dns(), load_slice(catalog.ALL_TENANTS).tenants) == ({"web": ListedGuest((IP,))}, {"acme": {}})
    assert IP in console.get("/instances/").text
    assert [api.get(f"/api/v1/instances/?q={word}").json()["count"] for word in (IP, "10.0.0.6", "prob")] == [1, 0, 0]

    index = changes.current_index()
    host.report()
    assert catalog.tenant_topic("acme") not in changes.changed_since(index)
    lease(host, web, "10.0.0.6", host_only=True)
    assert catalog.tenant_topic("acme") in changes.changed_since(index)
    assert in_dns() == {"web": ListedGuest(("10.0.0.6",), "hv")}


@pytest.mark.parametrize(
    ("rules", "sent"),
    [
        (READ_ALL, False),
        (READ_ALL + 'tenant "other" { policy = "read" }', False),
        ('tenant "ACME" { policy = "read" }', True),
    ],
)
def test_an_agent_is_sent_a_tenants_guests_only_for_a_token_that_may_read_them(web, host, database_thread, rules, sent):
    topics = dict.fromkeys([catalog.ALL_TENANTS, catalog.tenant_topic("acme")], "")
    front, poll = Front(), wire.Poll(tokens={proof_of(make_token(rules).secret): -1}, topics=topics)

    async def scene():
        news = (await front.send(host.agent, "poll", poll)).json()["topics"]
        assert [bool(news[topic]["slice"]) for topic in topics] == [sent, sent]

    front.run(scene)


def test_another_spelling_of_a_tenant_does_not_get_round_a_rule_that_denies_it(cloud, host):
    lease(host, cloud.launch(name="web", tenant="Shop", network="lan"), IP)
    spellings = ["shop", "SHOP", "\N{LATIN SMALL LETTER LONG S}hop"]
    assert [list(load_slice(catalog.TENANT_TOPIC + each).tenants) for each in spellings] == [["shop"], [], []]


def _stop(cloud, host, instance):
    stop_instance(instance, actor=SYSTEM)
    cloud.settle()  # the stand-in goes on claiming the lease


def _break_libvirt(cloud, host, instance):
    host.problem = "libvirt cannot be reached."
    host.report()


def _retire(cloud, host, instance):
    retire_host(host.agent.host, actor=SYSTEM)
    cloud.tend()


def _panic(cloud, host, instance):
    host.change(instance.attempts.get().pk, boot_failure="kernel-panic")
    host.report()


def _distrust(cloud, host, instance):
    Hypervisor.objects.update(admitted=False)
    host.report()


def _downgrade(cloud, host, instance):
    host.change(instance.attempts.get().pk, leases=None)
    host.report()


@pytest.mark.parametrize(
    ("event", "state", "reason"),
    [
        (_stop, "none", "not running"),
        (_retire, "none", "not running"),
        (_panic, "none", "boot has failed"),
        (lambda cloud, host, instance: delete_instance(instance, actor=SYSTEM), "none", "being deleted"),
        (lambda cloud, host, instance: lease(host, instance), "none", "no lease yet"),
        (lambda cloud, host, instance: lease(host, instance, problem="No DHCP."), "unknown", "No DHCP."),
        (_break_libvirt, "unknown", "cannot see its guest"),
        (_distrust, "unknown", "not allowed"),
        (_downgrade, "unknown", "too old"),
    ],
)
def test_an_address_goes_with_its_evidence(cloud, host, web, api, event, state, reason):
    index = changes.current_index()
    event(cloud, host, web)

    addresses, found, why = shown(api, web)
    assert (addresses, found, reason in why) == ([], state, True), why
    assert (in_dns(), catalog.tenant_topic("acme") in changes.changed_since(index)) == ({}, True)


def test_an_address_returns_with_its_guest_and_a_blind_server_does_not_vouch_for_it(cloud, host, web, api, monkeypatch):
    _stop(cloud, host, web)
    start_instance(web, actor=SYSTEM)
    assert shown(api, web)[:2] == ([], "none")
    cloud.settle()
    assert shown(api, web)[0] == [IP]

    monkeypatch.setattr(sight, "why_blind", lambda: "The worker is away.")
    assert (shown(api, web)[:2], list(in_dns())) == (([], "unknown"), ["web"])


def test_only_what_could_lead_to_a_guest_is_believed(host, web, api):
    lease(host, web, "2001:DB8:0::1", "127.0.0.1", "169.254.0.9", "2001:db8::2%$(id)", "-oProxy=x", IP, IP, "::")
    assert shown(api, web)[0] == [IP, "2001:db8::1"]
    lease(host, web, "224.0.0.1", "255.255.255.255", "::ffff:127.0.0.1", "fe80::1", "010.0.0.1", "")
    assert shown(api, web)[:2] == ([], "none")


def test_no_two_instances_share_a_name_in_dns_and_stored_ones_get_the_same(cloud):
    Tenant.objects.bulk_create([Tenant(name="Twin"), Tenant(name="twin")])
    asked = [("a.b", "c"), ("a", "b.c"), ("A-b", "c"), ("db", "Twin"), ("db", "no..label")]
    made = [cloud.ask(name=name, tenant=tenant) for name, tenant in asked]
    made.append(cloud.ask(name=str(made[2].pk), tenant="c"))
    names = ["a-b.c", "a.b.c", f"{made[2].pk}.c", f"{made[3].pk}.twin", None, f"{made[5].pk}.c"]
    expected = [name and f"{name}.instance.consul" for name in names]
    assert [each.dns_name for each in made] == expected

    Instance.objects.update(dns_label="")
    import_module("apps.hypervisors.migrations.0006_addresses").name_instances(apps, None)
    assert [each.dns_name for each in Instance.objects.order_by("created_at")] == expected


def test_the_page_gives_the_ssh_command_or_says_why_not(cloud, host, web, console):
    assert f"<pre>ssh root@{IP}</pre>" in page_of(console, web)
    Image.objects.update(ssh_user="debian")
    lease(host, web, IP, host_only=True)
    assert f"<pre>ssh -J hv debian@{IP}</pre>" in page_of(member_of(web.tenant), web)

    host.report(bridges=("br0",))
    bridged = cloud.launch(bridge="br0", ssh_keys=[KEY])
    keyless, bare, waiting = cloud.launch(network="lan"), cloud.launch(), cloud.launch(network="lan", ssh_keys=[KEY])
    for instance, addresses in ((keyless, ["10.0.0.7"]), (bare, ["10.0.0.8"]), (waiting, [])):
        lease(host, instance, *addresses)
    said = "(<pre>ssh|no leases on the bridge|no network|no SSH key|no lease yet)"
    assert [set(re.findall(said, page_of(console, each))) for each in (bridged, keyless, bare, waiting)] == [
        {"no leases on the bridge"},
        {"no SSH key"},
        {"no network", "no SSH key"},
        {"no lease yet"},
    ]


def test_the_launch_form_picks_the_commonest_network_that_one_may_use(cloud, console):
    def picked(client, query=""):
        return client.get(f"/instances/new/{query}").context["form"]["link"].value()

    cloud.add("a", "b")
    cloud.hosts["a"].report(bridges=("docker0",))
    assert picked(console) == ""
    cloud.hosts["a"].report(networks=("admin", "default", "lan"), bridges=("br0",))
    assert picked(console) == "network default"
    cloud.hosts["b"].report(networks=("lan",))
    assert (picked(console), picked(console, "?link=")) == ("network lan", "")
    assert picked(member_of(Tenant.objects.create(name="some", networks=["absent"], bridges=["br0"]))) == "bridge br0"
    assert picked(member_of(Tenant.objects.create(name="none"))) == ""
    assert [picked(console, f"?tenant={name}") for name in ("some", "none")] == ["bridge br0", ""]


def test_the_console_forces_a_stop_that_is_under_way_and_only_once(cloud, host, web, console):
    stop_instance(web, actor=SYSTEM)
    button = re.search(r'class="destroys" hx-post="([^"]*)"[^>]*hx-confirm[^>]*>Force stop<', page_of(console, web))

    assert [console.post(button[1]).status_code for _ in range(2)] == [202, 409]
    assert [(order.wish, order.force) for order in host.orders()] == [("stop", True)]


def test_a_forced_stop_keeps_a_guest_off_that_has_just_shut_itself_down(cloud, host, web, console):
    url = re.search(r'hx-post="([^"]*force-stop[^"]*)"', page_of(console, web))[1]
    host.change(web.attempts.get().pk, power=guests.OFF, why_off=guests.SHUT_DOWN)
    host.report()

    assert console.post(url).status_code == 202
    cloud.settle()
    web.refresh_from_db()
    assert (web.goal, web.state, console.post(url).status_code) == ("stopped", "stopped", 409)


def test_tenants_shows_use_beside_quota(cloud, host, console):
    Tenant.objects.bulk_create([Tenant(name="acme", max_instances=3, max_image_gb=2), Tenant(name="idle", max_vcpus=0)])
    cloud.launch(tenant="acme", vcpus=2), cloud.launch(tenant="acme", vcpus=200)  # the second fails, and holds nothing
    cloud.image("own", "acme")

    assert re.findall(r">([\d.,]+ of \d+|[\d,]+, no limit)<", console.get("/tenants/").text) == [
        *("1 of 3", "2, no limit", "1,024, no limit", "1, no limit", "0.1 of 2"),
        *("0, no limit", "0 of 0", "0, no limit", "0, no limit", "0, no limit"),
    ]


@pytest.mark.parametrize("state", ["rebooting", "stopping"])
def test_a_guest_that_may_run_is_not_called_off_for_want_of_leases(state):
    judged = judge(state, "default", "", None)
    assert (judged.state, judged.reason.partition(",")[0]) == ("unknown", f"It is {state}")
