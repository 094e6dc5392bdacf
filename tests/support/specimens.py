"""One row of each kind that a route can name, for tests that call every route."""

import contextlib
import uuid
from datetime import timedelta
from types import SimpleNamespace

from django.db import transaction
from django.utils import timezone

from apps.access.models import AclRole, Policy, Tenant, User
from apps.agents import enrolment
from apps.agents.actions import create_join_token
from apps.agents.models import Contender, Environment, JoinToken
from apps.alerts.models import Delivery, Route
from apps.consul import actions as consul_actions
from apps.consul.models import Cluster
from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry
from apps.environments.actions.secrets import set_secret
from apps.environments.models import Rollout, Rule, Run
from apps.findings.models import Finding, Silence
from apps.hypervisors.models import Image
from apps.kv.folders import Folder, id_of
from apps.openstack import models as openstack
from apps.openstack.cures import models as cures
from apps.openstack.cures.actions import save_boot_credential, start_test_boot
from apps.puppet.models import ClassSet, UnreadableReport
from apps.services.actions import approve
from apps.services.models import CheckChange, Service
from tests.support.cloud import Cloud
from tests.support.key_rows import hold_lock, make_key
from tests.support.puppet_site import PuppetSite
from tests.support.rows import join_request, make_token, register_external, report_in_full, service_report, writing_to
from tests.support.sites import Site, event
from tests.unit.server.conftest import Clock
from trimtab_agent.shared import guests

ENVIRONMENT, TENANT = "prod", "acme"
SHARED = "shared"  # a policy, and an ACL role
SPARE_ENVIRONMENT = "spare"  # it has no class set yet
CLOUD, SPARE_CLOUD = "east", "spare"  # the second has no boot credential yet


def specimens_in(folder, monkeypatch, settings):
    """With nothing that reaches the network: a connection test would dial whatever address it is given."""
    monkeypatch.setattr(consul_actions, "try_out", lambda *_: consul_actions.Trial("Not tried in this test."))
    settings.DATA_DIR, settings.EMAIL_HOST = folder, "127.0.0.1"  # mail is queued, and never sent
    clock = Clock()
    monkeypatch.setattr(timezone, "now", lambda: clock.now)
    return _make(clock)


def _make(clock):
    """Each by the word that stands before its key in a URL. All belong to ENVIRONMENT or TENANT, if to any."""
    site = Site(clock)
    site.push("first")
    (configured,) = site.add()
    site.settle()
    site.push("second")
    configured.events = lambda resources: [event()]
    site.settle()
    configured.drift(event("pending", "corrective"))
    host, environment = configured.host, configured.host.environment

    token = make_token(writing_to("web"))
    for seq, status in enumerate(("passing", "critical"), 1):
        listed = service_report("web", token, status)
        report_in_full(configured.agent, listed, service_report("zombie"), service_report("approved"), seq=seq)
    with contextlib.suppress(enrolment.TurnedAway):
        enrolment.enrol(join_request(host.name, ENVIRONMENT), "")
    join_token = JoinToken()
    create_join_token(join_token, actor=SYSTEM, environment=ENVIRONMENT)

    cloud = Cloud(clock)
    hypervisor = cloud.add("kvm-1")
    cloud.image("private", TENANT)
    instance = cloud.launch(tenant=TENANT)
    stray = str(uuid.UUID(int=7))
    hypervisor.guests[stray] = guests.Guest(stray, "stray", guests.RUNNING, 1, 32, 1, ours=True)
    hypervisor.report()
    cloud.tend()

    puppet = PuppetSite(clock)
    puppet.run()
    puppet.send("not: [a report")
    Environment.objects.create(name=SPARE_ENVIRONMENT)
    route = Route.objects.create(name="ops", recipients=["ops@example.org"])
    acl_role = AclRole.objects.create(name=SHARED)
    return {
        **_of_openstack(),
        **_of_keys(host.name),
        "acl-roles": acl_role,
        "agents": configured.agent,
        "alert-routes": route,
        "audit": AuditEntry.objects.first(),
        "check-changes": CheckChange.objects.first(),
        "classes": ClassSet.objects.create(environment=environment),
        "clusters": Cluster.objects.create(name="dc1", url="http://consul.invalid:8500"),
        "contenders": Contender.objects.get(),
        "deliveries": Delivery.objects.create(route=route, recipients=route.recipients),
        "enc": SimpleNamespace(certname=host.name),
        "environments": environment,
        "external-nodes": register_external("rds", Service={"Service": "postgres"}, Check={"Name": "up"}),
        "findings": Finding.objects.filter(state="open").first(),
        "hosts": host,
        "hypervisors": SimpleNamespace(name=hypervisor.name),
        "images": Image.objects.get(name="private"),
        "instances": instance,
        "join-tokens": join_token,
        "manual": SimpleNamespace(file="runbook.md"),
        "policies": Policy.objects.get(tokens=token),
        "policy": Policy.objects.get(tokens=token),
        "name": Policy.objects.create(name=SHARED),
        "role": acl_role,
        "rollouts": Rollout.objects.first(),
        "rules": Rule.objects.create(position=1, environment=environment, name="web-*"),
        "rulings": approve(Service.objects.get(name="approved"), actor=SYSTEM),
        "runs": Run.objects.filter(host=host).first(),
        "secrets": set_secret(environment, "DB_PASSWORD", "correct horse", actor=SYSTEM)[0],
        "services": SimpleNamespace(**dict.fromkeys(("pk", "key"), Service.objects.get(name="zombie").pk)),
        "silences": Silence.objects.create(host="other", ends_at=timezone.now() + timedelta(days=1)),
        "strays": SimpleNamespace(guest=stray),
        "tenants": Tenant.objects.get(name=TENANT),
        "token": token,
        "tokens": token,
        "unreadable-reports": UnreadableReport.objects.get(),
        "users": User.objects.create(username="someone", password="!"),
    }


def _of_keys(host):
    key = make_key("app/port", b"80")
    return {
        "keys": SimpleNamespace(pk=id_of(key.name)),
        "key-folders": Folder("app/"),
        "sessions": hold_lock("locks/leader", host),
    }


def _of_openstack():
    east, _ = (
        openstack.Cloud.objects.create(name=name, auth_url="http://keystone.invalid", application_credential_id="1")
        for name in (CLOUD, SPARE_CLOUD)
    )
    credential = cures.BootCredential(cloud=east, application_credential_id="2", image=uuid.UUID(int=8), flavor="1")
    save_boot_credential(credential, actor=SYSTEM, application_credential_secret="boot secret")
    _, hung = (east.hosts.create(name=name, state="up") for name in ("cmp-1", "cmp-2"))
    boot = start_test_boot(hung, actor=SYSTEM)
    cures.TestBoot.objects.update(state="deleting", troubled=-cures.OVERDUE_AFTER)
    return {
        "boot-credentials": credential,
        "clouds": east,
        "compute-hosts": SimpleNamespace(host="cmp-1"),
        "test-boots": boot,
        "verdicts": east,
    }


def keys_for(template, specimens):
    """The specimens' value for each {argument} in a URL's template."""
    parts = template.split("/")
    named = {part[1:-1]: parts[place - 1] for place, part in enumerate(parts) if part.startswith("{")}
    return {key: getattr(specimens[word], "pk" if key == "id" else key) for key, word in named.items()}


@contextlib.contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)
