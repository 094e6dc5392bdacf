"""Fills every table that a page reads, by bulk inserts. The first host of a fleet has one of everything."""

import uuid
import zlib
from datetime import timedelta

import msgspec
from django.db import connection
from django.db.models import Count, F, Max, Value
from django.db.models.expressions import Combinable
from django.db.models.functions import TruncHour
from django.utils import timezone

from apps.access.models import Tenant, User
from apps.agents.models import Agent, Contender, Environment, Host, JoinToken
from apps.alerts.models import Delivery, Route
from apps.consul import models as consul
from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry, Restore
from apps.environments.models import Admission, Correction, Fact, HostConfig, Rollout, Rule, Run, RunTally
from apps.environments.revisions.storage import store
from apps.findings.kinds import Kind
from apps.findings.models import Finding, FindingEvent, Silence
from apps.hypervisors.models import Attempt, Hypervisor, Image, Instance
from apps.kv.store import write
from apps.openstack import models as openstack
from apps.openstack.cures import models as cures
from apps.puppet import models as puppet
from apps.services.models import CatalogCheck, CatalogNode, CatalogService, CheckChange, Ruling, Service
from tests.support.key_rows import hold_lock
from tests.support.rows import make_token, register_external, service_report, writing_to
from trimtab_agent.shared import runs
from trimtab_agent.shared.kv import Operation, Verb
from trimtab_agent.shared.manifest.reader import read_site

SERVICES_A_HOST, SERVICE_NAMES, INSTANCES_A_HYPERVISOR = 5, 2500, 20
RUN_INTERVAL = timedelta(minutes=30)
ROLES = ("web", "app", "db", "cache")
ENVIRONMENTS = ("production",) * 7 + ("staging", "testing", "edge")  # most hosts are in one
FACTS = {
    "os.id": "debian",
    "os.version": "12",
    "os.pretty_name": "Debian GNU/Linux 12 (bookworm)",
    "kernel.release": "6.1.0-28-amd64",
    "architecture": "x86_64",
    "processors.count": "16",
    "memory.total_mb": "64213",
    "networking.interfaces.enp0s31f6.mtu": "1500",
    **{f"mounts.volume_{number}.type": "ext4" for number in range(10)},
}
FAULTS = (Kind.SERVICE_ZOMBIE, Kind.CHECK_FAILING, Kind.RUN_FAILED, Kind.RUN_DRIFT, Kind.SERVICE_UNAUTHORIZED)


class Fleet:
    """Names end in `suffix`, so that several fleets can share a database."""

    def __init__(self, size, runs_a_host=48, suffix=""):
        self.now, self.rounds, self.suffix = timezone.now(), runs_a_host, suffix
        self._add_access()
        self._add_hosts(size)
        self._add_services()
        self._add_external_nodes(size)
        self._add_keys(size)
        self._add_rollouts()
        self._add_runs()
        self._add_facts()
        self._add_findings()
        self._add_hypervisors()
        self._add_consul()
        self._add_openstack()
        self._add_audit_log()

    def _add_access(self):
        self.token = make_token(writing_to("web"), description=f"Services{self.suffix}")
        self.token.acl_roles.create(name=f"web{self.suffix}").policies.set(self.token.policies.all())
        self.tenant = Tenant.objects.create(name=f"research{self.suffix}", max_vcpus=100_000)
        User.objects.create(username=f"researcher{self.suffix}", role="tenant", tenant=self.tenant, password="!")
        Restore.objects.create(backup_taken_at=self.now, index=1, resumed_at=self.now)

    def _add_hosts(self, size):
        named = {name: Environment.objects.create(name=name + self.suffix) for name in dict.fromkeys(ENVIRONMENTS)}
        self.environments = list(named.values())
        self.hosts = _insert(
            Host(
                name=f"{ROLES[number // 10 % len(ROLES)]}-{number:05}{self.suffix}.example.org",
                environment=named[ENVIRONMENTS[number % len(ENVIRONMENTS)]],
                pinned=True,
                address=f"10.0.{number // 250}.{number % 250 + 1}",
                labels={"rack": str(number // 40), "zone": "abc"[number % 3]},
            )
            for number in range(size)
        )
        self.in_fleet = Host.objects.filter(pk__gte=self.hosts[0].pk)
        token = JoinToken.objects.create(digest=uuid.uuid4().hex, environment=self.environments[0], max_uses=size)
        self.agents = self._add_agents(self.hosts, Agent.Kind.TRIMTAB, join_token=token, session="session")
        Contender.objects.create(host=self.hosts[0], agent_id=uuid.uuid4(), clash="name")

    def _add_agents(self, hosts, kind, **fields):
        return _insert(
            Agent(id=uuid.uuid4(), host=host, kind=kind, name=host.name, version="1.0.0", **fields) for host in hosts
        )

    def _add_services(self):
        indexes = {"create_index": 1, "modify_index": 1}
        _insert(CatalogNode(host=host, name=host.name, name_key=host.name, **indexes) for host in self.hosts)
        services = _insert(
            self._service(host, number * SERVICES_A_HOST + slot)
            for number, host in enumerate(self.hosts)
            for slot in range(SERVICES_A_HOST)
        )
        listed = Service.objects.filter(pk__gte=services[0].pk, granted=True)
        same = {"service_id": F("service_id"), "name_key": F("name_key"), "definition": F("reported__service")}
        _derive(CatalogService, listed, node=F("host"), **same, **indexes)
        check = {"status": "passing", "output": "HTTP GET /health: 200 OK", **indexes, "status_since": self.now}
        listings = CatalogService.objects.filter(node__gte=self.hosts[0].pk)
        _derive(CatalogCheck, listings, node=F("node"), service=F("pk"), check_id=F("service_id"), **check)
        _derive(CatalogCheck, self.in_fleet, node=F("pk"), check_id="serfHealth", name="Agent alive", **check)
        history = [("", "passing", "200 OK"), ("passing", "critical", "refused"), ("critical", "passing", "200 OK")]
        for step, (previous, status, output) in enumerate(history):
            change = {"previous": previous, "status": status, "output": f"HTTP GET /health: {output}"}
            where = {"host": F("host"), "service_id": F("service_id"), "check_id": F("service_id")}
            _derive(CheckChange, listed, at=self.now - timedelta(hours=len(history) - step), **where, **change)
        _insert(Ruling(host=host, name="cron", name_key="cron", decision="approved") for host in self.hosts[::100])

    def _add_keys(self, size):
        names = (f"app/{number}{self.suffix}/setting-{each}" for number in range(size) for each in range(10))
        write(SYSTEM, *(Operation(Verb.SET, name, b"on") for name in ("app/port", *names)))
        for number in range(min(size, 60)):
            hold_lock(f"locks/{number}{self.suffix}", f"db-{number}{self.suffix}")

    def _add_external_nodes(self, size):
        for number in range(min(size, 60)):
            check = {"CheckID": "up", "ServiceID": "db", "Status": "passing"}
            register_external(f"db-{number}{self.suffix}", Service={"Service": "db", "Port": 5432}, Check=check)

    def _service(self, host, number):
        name, is_zombie = f"service-{number % SERVICE_NAMES:04}", number % 500 == 0
        report = service_report(name, self.token, "passing", "HTTP GET /health: 200 OK", port=8000, tags=("v1",))
        return Service(
            host=host,
            service_id=name,
            name=name,
            name_key=name,
            reported=msgspec.to_builtins(report),
            token_digest=self.token.digest,
            file=report.file,
            granted=not is_zombie,
            sync="zombie" if is_zombie else "in_sync",
            reason=f'Its token lacks service:write on "{name}".' if is_zombie else "",
            status="critical" if number % 500 == 1 else "passing",
        )

    def _add_rollouts(self):
        for version in range(min(self.rounds, 5)):
            manifest = f"resources:\n  - {{type: file, path: /etc/motd, content: 'Version {version}'}}\n"
            files = {"site.yaml": manifest.encode()}
            made = {"revision": store(files, read_site(files)), "state": "complete", "completed_at": self.now}
            made |= {"created_by": "ci", "message": f"Greet with version {version} of the message of the day"}
            self.rollouts = {each.pk: Rollout.objects.create(environment=each, **made) for each in self.environments}
            for key, rollout in self.rollouts.items():
                passed = {"batch": 1, "at": self.now, "outcome": "passed", "fetched": True}
                _derive(Admission, self.in_fleet.filter(environment=key), rollout=rollout.pk, host=F("pk"), **passed)
        _insert(Rule(position=1, environment=each, labels={"stage": each.name}) for each in self.environments)

    def _add_runs(self):
        """Every tenth host runs Puppet too. Each round is a copy of the first, half an hour later."""
        agents = self._add_agents(self.hosts[::10], Agent.Kind.PUPPET)
        watched = {agent.host_id: agent for agent in agents}
        first = _insert(
            self._run(number, host, agent)
            for number, host in enumerate(self.hosts)
            for agent in ([None, watched[host.pk]] if host.pk in watched else [None])
        )
        pattern = Run.objects.filter(pk__range=(first[0].pk, first[-1].pk))
        for later in range(1, self.rounds):
            times = {name: F(name) + later * RUN_INTERVAL for name in ("finished_at", "received_at", "ordered_at")}
            for source in Run.Source:
                _copy(pattern.filter(source=source), report_id=uuid.uuid4(), **times)
        made = Run.objects.filter(pk__gte=first[0].pk).order_by()
        _derive(Correction, made.filter(state=runs.CORRECTIVE), run=F("pk"), type="file", path="/etc/motd")
        sorts = made.values("environment", "source", "state", hour=TruncHour("finished_at"))
        _insert(RunTally(**each) for each in sorts.annotate(runs=Count("pk")))
        last_runs = made.values("host", "agent").annotate(last=Max("pk"))
        _derive(HostConfig, last_runs.filter(agent=None), host=F("host"), last_run=F("last"), managed=True)
        _derive(puppet.Node, last_runs.exclude(agent=None), agent=F("agent"), last_run=F("last"))
        puppet.ClassSet.objects.create(environment=self.environments[0], classes={"profile::base": {}, "ntp": {}})
        body = {"size": 1, "has_body": True, "content": zlib.compress(b"{")}
        puppet.UnreadableReport.objects.create(sender="puppet", reason="It is not YAML.", **body)

    def _run(self, number, host, agent):
        state = {0: runs.CORRECTIVE, 1: runs.FAILED, 2: runs.INTENTIONAL}.get(number % 47, runs.UNCHANGED)
        rollout = self.rollouts[host.environment_id]
        at = self.now - RUN_INTERVAL * (self.rounds - number / len(self.hosts))
        event = runs.Event("file", "/etc/motd", "mode", "changed", runs.CORRECTIVE, "0666", "0644")
        return Run(
            report_id=uuid.uuid4(),
            host=host,
            agent=agent,
            source=Run.Source.PUPPET if agent else Run.Source.TRIMTAB,
            environment=host.environment.name,
            rollout=None if agent else rollout,
            revision=str(1_700_000_000 + number) if agent else rollout.revision_id,
            trigger="schedule",
            finished_at=at,
            received_at=at,
            ordered_at=at,
            seconds=0.4,
            state=state,
            resources=120,
            counts=runs.count([]) | ({} if state == runs.UNCHANGED else {state: 1}),
            summary="file /etc/app.conf: No space left on device" if state == runs.FAILED else "",
            events=[] if state == runs.UNCHANGED else [msgspec.to_builtins(event)],
        )

    def _add_facts(self):
        for name, value in {**FACTS, "networking.fqdn": F("name"), "networking.address": F("address")}.items():
            _derive(Fact, self.in_fleet, host=F("pk"), name=name, value=value)

    def _add_findings(self):
        """Every other host has had one, and one in ten of those is open."""
        findings = _insert(
            self._finding(host, FAULTS[number // 10 % len(FAULTS)], group=number // 50, is_open=number % 10 == 0)
            for number, host in enumerate(self.hosts[::2])
        )
        _note_opening(findings)
        Silence.objects.create(host="db-001*", ends_at=self.now + timedelta(days=30), reason="New disks")
        route = Route.objects.create(name=f"On call{self.suffix}", recipients=["ops@example.org"])
        mail = {"route": route, "reason": "opened", "recipients": route.recipients, "state": "sent", "attempts": 1}
        _insert(Delivery(subject=str(each), text=each.cause, **mail) for each in findings)

    def _finding(self, host, kind, group, is_open):
        subject = f"service-{group:04}"
        return _finding(
            host,
            kind,
            subject=subject,
            cause=f'{subject} on {host} is not in the catalog: its token lacks service:write on "{subject}".',
            remedy="Give its token that right, or approve the service on this host.",
            group=f"{kind}-{group}{self.suffix}",
            opened_at=self.now - timedelta(minutes=host.pk % 1400),
            **({} if is_open else {"state": Finding.State.RESOLVED, "resolved_at": self.now}),
        )

    def _add_hypervisors(self):
        capacity = {"vcpus": 64, "memory_mb": 262_144, "disk_gb": 4096, "disk_free_gb": 3000, "driver": "kvm"}
        hypervisors = _insert(
            Hypervisor(host=agent.host, agent=agent, admitted=True, **capacity) for agent in self.agents[::20]
        )
        image = Image.objects.create(name="debian", tenant=self.tenant, format="raw", size=2**30, state="ready")
        size = {"tenant": self.tenant, "image": image, "vcpus": 2, "memory_mb": 4096, "disk_gb": 20}
        instances = _insert(
            Instance(name=f"vm-{each.pk}-{slot}", hypervisor=each, image_name="debian", state="running", **size)
            for each in hypervisors
            for slot in range(min(INSTANCES_A_HYPERVISOR, len(self.hosts)))
        )
        claim = {"outcome": "built", "claims": True, "power": "running", "started_at": self.now}
        _insert(Attempt(instance=each, hypervisor=each.hypervisor, **claim) for each in instances)

    def _add_consul(self):
        cluster = consul.Cluster.objects.create(name=f"dc1{self.suffix}", url="http://consul.example.test:8500")
        sights = [{"coverage": "unobserved", "why": "No address is known for it."}, *[{"coverage": "observed"}] * 9]
        _insert(
            consul.Node(
                cluster=cluster, agent=agent, name=agent.name, node_id=agent.pk, state="alive", **sights[number % 10]
            )
            for number, agent in enumerate(self._add_agents(self.hosts[::5], Agent.Kind.CONSUL))
        )

    def _add_openstack(self):
        cloud = openstack.Cloud.objects.create(
            name=f"east{self.suffix}", auth_url="http://keystone.example.test", next_poll=1e9, is_behind=False
        )
        failure = dict.fromkeys(("server", "name", "project", "image", "fault"), "x")
        failure |= {"at": self.now.isoformat(), "blame": "image", "booted_on": ""}
        verdicts = [{"verdict": "sidelined", "failed_builds": 1, "failures": [failure]}, *[{"verdict": "clear"}] * 9]
        _insert(
            openstack.ComputeHost(cloud=cloud, agent=agent, name=agent.name, state="up", **verdicts[number % 10])
            for number, agent in enumerate(self._add_agents(self.hosts[::10], Agent.Kind.OPENSTACK))
        )
        request = {"cloud": cloud, "image": uuid.UUID(int=8), "flavor": "1"}
        cures.BootCredential.objects.create(**request)
        _insert(
            cures.TestBoot(**request, host=host.name, state="done", outcome="failed", ended_at=self.now)
            for host in cloud.hosts.all()
        )

    def _add_audit_log(self):
        services = Service.objects.filter(host__gte=self.hosts[0].pk)
        for action in ("service.register", "service.update"):
            entry = {"actor_kind": "token", "actor": "Services", "action": action, "detail": {"port": 8000}}
            _derive(AuditEntry, services, target=F("service_id"), host=F("host__name"), **entry)

    def add_earlier_days(self, days):
        """Each is like the last but for its runs, which `runs_a_host` gives. The fourth host has a check that flaps."""
        if not days:
            return
        flapping = Service.objects.filter(host=self.hosts[3]).latest("pk").service_id
        where, states = {"host": self.hosts[3], "service_id": flapping, "check_id": flapping}, ("passing", "critical")
        _insert(
            CheckChange(
                at=self.now - timedelta(minutes=ago), previous=states[ago % 2], status=states[~ago % 2], **where
            )
            for ago in range(24 * 60)
        )
        of_a_day = (CheckChange.objects.exclude(previous=""), AuditEntry.objects.all(), FindingEvent.objects.all())
        patterns = [rows.filter(pk__lte=rows.latest("pk").pk) for rows in of_a_day]
        for earlier in (timedelta(days=day + 1) for day in range(days)):
            for pattern in patterns:
                _copy(pattern, at=F("at") - earlier)
            for rollout in self.rollouts.values():
                older = Rollout.objects.create(
                    environment=rollout.environment, revision=rollout.revision, created_at=self.now - earlier
                )
                _copy(rollout.admissions.all(), rollout=older.pk, at=F("at") - earlier)


def silence_hosts(count):
    """They fall silent for one cause, as when a switch fails."""
    hosts, now = list(Host.objects.in_service().order_by("-pk")[:count]), timezone.now()
    Agent.objects.filter(host__gte=hosts[-1].pk).update(liveness="silent", silent_since=now)
    said = {"remedy": "Look at the network between them and the server.", "group": "silent", "opened_at": now}
    _note_opening(
        _insert(
            _finding(host, Kind.AGENT_SILENT, subject=host.name, cause=f"{host} has stopped reporting.", **said)
            for host in hosts
        )
    )


def _finding(host, kind, **fields):
    place = {"host": host.name, "environment": host.environment.name, "labels": host.labels}
    return Finding(source="trimtab", kind=kind, severity=kind.severity, occurrences=1, **place, **fields)


def _note_opening(findings):
    made = Finding.objects.filter(pk__gte=findings[0].pk)
    _derive(FindingEvent, made, finding=F("pk"), at=F("opened_at"), kind="opened", text=F("cause"))


def _insert(rows):
    rows = list(rows)
    return type(rows[0]).objects.bulk_create(rows, batch_size=1000)


def _copy(rows, **values):
    same = {field.name: F(field.name) for field in rows.model._meta.concrete_fields if not field.primary_key}
    _derive(rows.model, rows, **same | values)


def _derive(model, source, /, **values):
    """INSERT ... SELECT: one new row for each of `source`, made within the database."""
    fields = [field for field in model._meta.concrete_fields if field is not model._meta.auto_field]
    columns = {}
    for field in fields:
        value = values.get(field.name, field.get_default())
        constant = Value(value, field.target_field if field.is_relation else field)
        columns[f"new_{field.name}"] = value if isinstance(value, Combinable) else constant
    select, parameters = source.order_by().annotate(**columns).values_list(*columns).query.sql_with_params()
    names = ", ".join(connection.ops.quote_name(field.column) for field in fields)
    with connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO {model._meta.db_table} ({names}) {select}", parameters)
