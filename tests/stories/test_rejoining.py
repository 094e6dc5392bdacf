"""A retired host that joins again, and guests that only look like this install's."""

import io
from uuid import uuid4

import pytest
from django.db import connection
from django.db.migrations.loader import MigrationLoader

from apps.access.models import Tenant
from apps.agents.actions import retire_host
from apps.agents.models import Agent
from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry
from apps.findings.models import Finding
from apps.hypervisors import quotas
from apps.hypervisors.actions.hypervisors import admit
from apps.hypervisors.actions.instances import delete_instance, stop_instance
from apps.hypervisors.fleet import as_hosts
from apps.hypervisors.models import Attempt, Install, Instance
from project.backups import tables
from trimtab_agent.shared import guests

BY_ITS_FILES = {"ours": False, "adoptable": True}


@pytest.fixture
def old(cloud):
    return cloud.add("a")


@pytest.fixture
def instance(cloud, old):
    return cloud.launch(name="db")


def retire(cloud, host, followed=True):
    del cloud.hosts[host.name]
    retire_host(host.agent.host, actor=SYSTEM)
    if followed:
        cloud.tend()


def join(cloud, name, guests_of, machine="machine", seen_as=None, install=None, **options):
    host = cloud.add(name, **options)
    Agent.objects.filter(pk=host.agent.pk).update(machine=machine)
    host.guests, host.install = dict(guests_of.guests), host.install if install is None else install
    for guest in host.guests:
        host.change(guest, **seen_as or {})
    host.reply = host.report()
    return host


def whereabouts(instance):
    instance.refresh_from_db()
    return instance.state, instance.hypervisor_id


def open_kinds():
    return sorted(Finding.objects.open().values_list("kind", flat=True))


@pytest.mark.parametrize(
    ("name", "how", "is_marked_anew"),
    [
        ("a", {}, False),
        ("A", {"machine": "reinstalled"}, False),
        ("a", {"install": ""}, True),  # a release 1 agent, or an empty data folder
        ("b", {"seen_as": BY_ITS_FILES}, True),
    ],
)
@pytest.mark.parametrize("followed", [True, False])
def test_a_retired_host_that_rejoins_gets_its_instances_back(cloud, old, instance, name, how, is_marked_anew, followed):
    stopped = cloud.launch()
    stop_instance(stopped, actor=SYSTEM)
    cloud.settle()
    retire(cloud, old, followed)

    new = join(cloud, name, old, **how)
    cloud.tend()

    assert [whereabouts(each) for each in (instance, stopped)] == [("running", new.row.pk), ("stopped", new.row.pk)]
    assert (open_kinds(), new.orders(), new.row.unclaimed) == ([], (), [])
    assert set(new.reply.adopt) == (set(old.guests) if is_marked_anew else set())
    assert Finding.objects.get(kind="instance.lost", subject="default/db").cured
    assert AuditEntry.objects.filter(action="instance.return", host=name).count() == 2
    assert as_hosts([new.row])[new.row.pk].used.memory_mb == 2048
    assert quotas.allowances(Tenant.default())["instances"].used == 2

    delete_instance(instance, actor=SYSTEM)
    cloud.settle()
    assert (whereabouts(instance)[0], instance.reason, len(new.guests)) == ("deleted", "", 1)


def test_instances_return_after_each_retirement(cloud, old, instance):
    retire(cloud, old)
    retire(cloud, join(cloud, "a", old))

    assert join(cloud, "a", old).row.instances.get().state == "running"
    assert open_kinds() == []


def test_a_machine_that_takes_the_name_gets_nothing_and_the_real_one_can_still_return(cloud, old, instance):
    retire(cloud, old)
    cloud.add("a")
    assert (whereabouts(instance), open_kinds()) == (("lost", old.row.pk), ["instance.lost"])

    real = join(cloud, "b", old, seen_as=BY_ITS_FILES)

    assert whereabouts(instance) == ("running", real.row.pk)


@pytest.mark.parametrize(
    ("is_retired", "how"),
    [
        (False, {}),
        (False, {"seen_as": BY_ITS_FILES}),
        (True, {"machine": "another"}),
        (True, {"machine": "another", "seen_as": BY_ITS_FILES}),
        (True, {"seen_as": {"ours": False}}),  # a neighbour on the same libvirtd
    ],
)
def test_a_host_does_not_get_anothers_instance_by_listing_its_guest(cloud, old, instance, is_retired, how):
    if is_retired:
        retire(cloud, old)

    other = join(cloud, "b", old, **how)

    assert whereabouts(instance) == ("lost" if is_retired else "running", old.row.pk)
    assert (other.reply.adopt, other.row.attempts.count()) == ((), 0)


def test_instances_return_only_once_the_host_is_allowed_to_be_a_hypervisor(cloud, old, instance):
    retire(cloud, old)
    new = join(cloud, "a", old, hypervisor=False)
    assert whereabouts(instance) == ("lost", old.row.pk)

    admit(new.row, actor=SYSTEM)

    assert whereabouts(instance) == ("running", new.row.pk)
    assert not Finding.objects.filter(kind="instance.stray").exists()


def test_the_guest_of_an_instance_that_was_deleted_meanwhile_is_a_stray_and_is_kept(cloud, old, instance):
    retire(cloud, old)
    delete_instance(instance, actor=SYSTEM)
    cloud.add("b")
    namesake = cloud.launch(name="db")

    new = join(cloud, "a", old, install="")
    cloud.settle()

    assert (whereabouts(instance)[0], whereabouts(namesake)) == ("deleted", ("running", cloud.hosts["b"].row.pk))
    assert (open_kinds(), new.guests, new.row.attempts.count()) == (["instance.stray"], old.guests, 0)


def test_a_build_that_was_won_is_started_and_one_that_was_given_up_is_discarded(cloud, old):
    won = cloud.ask()
    cloud.schedule()
    results = old.carry_out()
    given_up = cloud.ask()
    cloud.schedule()
    old.report(results)
    late = given_up.attempts.get().pk
    old.guests[late] = guests.Guest(late, "x", "paused", 1, 1024, 1, ours=True)
    retire(cloud, old)
    cloud.add("b")
    cloud.settle()

    new = join(cloud, "a", old)
    cloud.settle()

    assert whereabouts(won) == ("running", new.row.pk)
    assert whereabouts(given_up) == ("running", cloud.hosts["b"].row.pk)
    assert set(new.guests) == new.ran == {won.attempts.get().pk}
    assert Attempt.objects.claiming().count() == 2


@pytest.mark.parametrize("install", ["", "another"])
@pytest.mark.parametrize("has_run", [True, False])
def test_an_agent_that_goes_by_name_alone_makes_no_stray_of_anothers_guest(cloud, old, instance, api, install, has_run):
    (own,), theirs = old.guests, guests.Guest(uuid4(), "x", "paused", 1, 64, 1, ours=True, has_run=has_run)
    old.guests[theirs.id], old.install = theirs, install

    assert old.report().adopt == (own,)

    assert (whereabouts(instance)[0], open_kinds(), old.orders()) == ("running", [], ())
    assert api.delete(f"/api/v1/hypervisors/a/strays/{theirs.id}/").status_code == 409


def test_only_guests_with_an_instance_here_gain_this_installs_mark(cloud, old, instance):
    (own,), theirs = old.guests, guests.Guest(uuid4(), "x", "running", 1, 64, 1, has_run=True, adoptable=True)
    old.guests[theirs.id] = theirs
    old.change(own, **BY_ITS_FILES)

    reply = old.report()

    assert (reply.install, reply.adopt) == (old.install, (own,))
    assert (whereabouts(instance)[0], open_kinds(), Instance.objects.count()) == ("running", [], 1)


def test_a_restored_server_is_the_same_install():
    install, loader, lines = str(Install.current()), MigrationLoader(connection), io.BytesIO()
    model = tables.models_at(loader.graph.leaf_nodes(), loader)["hypervisors.install"]
    columns = tables.dump(model, lines).columns

    tables.empty([model])
    tables.load(model, columns, lines.getvalue().splitlines())

    assert str(Install.current()) == install
