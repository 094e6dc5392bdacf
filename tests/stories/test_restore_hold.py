"""What a restored server holds back. system/test_backup.py makes and restores real backups."""

from types import SimpleNamespace

from django.utils import timezone

from apps.core.actor import SYSTEM
from apps.core.changes import current_index, writing
from apps.environments.runs import orders
from apps.findings.models import Finding
from apps.hypervisors.actions.instances import delete_instance, stop_instance
from apps.hypervisors.models import Order
from apps.hypervisors.orders import postpone
from apps.operations.actions import approve_new_zombies, hold, resume
from apps.services.actions import evict
from apps.services.anti_entropy import follow_changes
from apps.services.models import Service
from tests.support.rows import make_agent, make_token, report_in_full, service_report, writing_to


def states(*instances):
    for instance in instances:
        instance.refresh_from_db()
    return [instance.state for instance in instances]


def test_builds_and_deletions_wait_for_an_admin_while_a_stop_goes_through(cloud, api_as):
    host = cloud.add("hv-1")
    doomed, kept = cloud.launch(), cloud.launch()
    delete_instance(doomed, actor=SYSTEM)
    hold(timezone.now())
    new = cloud.ask()
    stop_instance(kept, actor=SYSTEM)
    cloud.wait(3600)

    assert (states(doomed, kept, new), len(host.guests)) == (["deleting", "stopped", "pending"], 2)
    assert ("waits for an admin" in new.reason, Finding.objects.count()) == (True, 0)

    assert api_as("operator").post("/api/v1/restores/resume/").status_code == 403
    assert [api_as("admin").post("/api/v1/restores/resume/").status_code for _ in range(2)] == [200, 409]
    cloud.settle()
    assert (states(doomed, kept, new), Finding.objects.count()) == (["deleted", "stopped", "running"], 0)


def test_an_instance_that_the_backup_has_as_unbuilt_is_never_built_a_second_time(cloud):
    host = cloud.add("hv-1")
    building = cloud.ask()
    cloud.schedule()
    pending = cloud.ask()
    (built,) = host.carry_out()
    host.change(built.guest, power="running", has_run=True)  # as the lost server went on to order

    hold(timezone.now())
    resume(actor=SYSTEM)
    cloud.wait(1)

    assert (states(building, pending), list(host.guests)) == (["failed", "failed"], [built.guest])
    assert [finding.kind for finding in Finding.objects.open()] == ["instance.stray"]


def test_runs_wait_and_a_revision_pushed_meanwhile_reaches_all_hosts_at_once(site, clock):
    hosts = site.add(3)
    site.push("old"), site.settle()
    hold(timezone.now())
    clock.advance(1)
    again = site.push("new")

    assert (site.step(7200), Finding.objects.count(), again.admissions.count()) == (0, 0, 0)
    assert "waits for an admin" in orders.as_sent(hosts[0].agent.host_id).paused

    resume(actor=SYSTEM)
    assert (site.step(), site.holding()) == (3, ["new"] * 3)


def test_pushing_again_what_the_backup_has_as_under_way_completes_it(site, clock):
    site.add(3)
    site.push("old"), site.settle()
    site.push("new")
    clock.advance(1)
    hold(timezone.now())
    clock.advance(1)
    site.push("new")

    resume(actor=SYSTEM)
    assert (site.step(), site.holding()) == (3, ["new"] * 3)


def test_a_stop_that_the_backup_was_retrying_waits_too(cloud):
    cloud.add("hv-1")
    instance = cloud.launch()
    stop_instance(instance, actor=SYSTEM)
    with writing():
        postpone(Order.objects.get(), "libvirt was busy")
    hold(timezone.now())
    cloud.wait(60)

    assert states(instance) != ["stopped"]
    resume(actor=SYSTEM)
    cloud.wait(1)
    assert states(instance) == ["stopped"]


def test_puppet_nodes_are_not_given_the_backups_classes(api):
    api.post("/api/v1/puppet/classes/", {"host": "web01", "classes": {"ntp": {}}})
    hold(timezone.now())
    assert api.get("/api/v1/puppet/enc/web01/").status_code == 503
    resume(actor=SYSTEM)
    assert api.get("/api/v1/puppet/enc/web01/").json()["classes"] == {"ntp": {}}


def test_an_eviction_from_the_backup_takes_no_service_off_its_agent_until_then(clock):
    agent, service = make_agent(), service_report("web", make_token(writing_to("web")), file="")
    report_in_full(agent, service)
    evict(Service.objects.get(), actor=SYSTEM)
    clock.advance(1)
    hold(timezone.now())

    assert report_in_full(agent, service, seq=2).orders.verdicts["web"].sync == "zombie"
    assert approve_new_zombies(actor=SYSTEM) == 0
    resume(actor=SYSTEM)
    follow_changes()
    assert Service.objects.get().sync == "evicted"


def test_services_whose_tokens_the_backup_lacks_share_one_cause():
    hold(timezone.now())
    for name in ("web", "db"):
        report_in_full(make_agent(f"{name}-1"), service_report(name, SimpleNamespace(secret=f"made later for {name}")))

    first, second = Finding.objects.filter(kind="service.zombie")
    assert (first.group, "backup is older" in first.group_title) == (second.group, True)


def test_the_banner_warns_of_lost_revocations_and_the_index_leaps(console):
    hold(timezone.now())

    assert "were revoked after it are valid again" in console.get("/hosts/").text
    assert 10**14 < current_index() < 2**53  # JavaScript clients read it as a float
