"""Puts a fleet that has joined and reported in the database, by bulk inserts. It runs in `trimtab manage shell`."""

from django.utils import timezone

from apps.access.models import Token
from apps.agents.models import Agent, Environment, Host
from apps.core.actor import SYSTEM
from apps.core.changes import touch, writing
from apps.environments.actions.rollouts import push
from apps.environments.models import HostConfig
from apps.services.catalog import as_json
from apps.services.models import CatalogCheck, CatalogNode, CatalogService, HostReport, Service
from benchmarks.fleet import plan
from trimtab_agent.shared import wire
from trimtab_agent.shared.credentials import digest_of, sha256
from trimtab_agent.shared.services import LIVENESS_CHECK, Check, ServiceReport, host_digest, service_digest

FILES = 20
HOSTS_AT_ONCE = 500
_ALIVE = Check(LIVENESS_CHECK, "Agent liveness", "", "passing", "Agent alive and reachable")
_INDEXES = {"create_index": 1, "modify_index": 1}


def fill(fleet: plan.Plan) -> None:
    files = "".join(f"  - {{type: file, path: /etc/app/{each}.conf, content: text}}\n" for each in range(FILES))
    site = f"resources:\n{files}  - {{type: file, path: /etc/motd, template: motd.j2}}\n"
    push(plan.ENVIRONMENT, {"site.yaml": site.encode(), "files/motd.j2": b"{{ facts.hostname }}\n"}, actor=SYSTEM)
    Token.objects.bulk_create(
        Token(digest=digest_of(plan.token_secret(name)), description=name, service_identities=[name])
        for name in (*fleet.all_names(), plan.POPULAR)
    )
    for first in range(0, fleet.agents, HOSTS_AT_ONCE):
        _add_hosts(fleet, range(first, min(first + HOSTS_AT_ONCE, fleet.agents)))


@writing()
def _add_hosts(fleet: plan.Plan, numbers: range) -> None:
    environment = Environment.objects.get(name=plan.ENVIRONMENT)
    hosts = Host.objects.bulk_create(
        Host(name=plan.host_name(each), environment=environment, pinned=True, address=plan.address(each))
        for each in numbers
    )
    agents = Agent.objects.bulk_create(
        Agent(id=plan.agent_id(each), host=host, digest=sha256(plan.agent_secret(each)), session=plan.session(each))
        for each, host in zip(numbers, hosts, strict=True)
    )
    HostReport.objects.bulk_create(
        HostReport(host=agent.host, agent_id=agent.pk, digest=_digest(fleet.services_of(each)))
        for each, agent in zip(numbers, agents, strict=True)
    )
    has_run = {"managed": True, "granted_in": environment, "basis": [environment.pk, {}]}
    HostConfig.objects.bulk_create(
        HostConfig(host=agent.host, session=agent.session, facts=plan.facts(each), **has_run)
        for each, agent in zip(numbers, agents, strict=True)
    )
    nodes = CatalogNode.objects.bulk_create(map(_node, agents))
    held = [(node, report) for each, node in zip(numbers, nodes, strict=True) for report in fleet.services_of(each)]
    Service.objects.bulk_create(_reported(node.host, report) for node, report in held)
    listed = CatalogService.objects.bulk_create(_listed(node, report) for node, report in held)
    CatalogCheck.objects.bulk_create(_check(node, None, _ALIVE) for node in nodes)
    CatalogCheck.objects.bulk_create(
        _check(node, row, report.checks[0]) for (node, report), row in zip(held, listed, strict=True)
    )
    touch(*(agent.topic for agent in agents))


def _digest(reports: list[ServiceReport]) -> str:
    return host_digest(map(service_digest, reports), (), ())


def _node(agent: Agent) -> CatalogNode:
    host, meta = agent.host, {"environment": plan.ENVIRONMENT}
    return CatalogNode(
        host=host,
        name=host.name,
        name_key=host.name,
        node_id=str(agent.pk),
        address=host.address,
        meta=meta,
        **_INDEXES,
    )


def _reported(host: Host, report: ServiceReport) -> Service:
    return Service(
        host=host,
        service_id=report.service.id,
        name=report.service.name,
        name_key=report.service.name,
        reported=as_json(ServiceReport(report.service, report.checks)),
        digest=service_digest(report),
        token_digest=sha256(report.token),
        granted=True,
        sync=wire.IN_SYNC,
        status="passing",
    )


def _listed(node: CatalogNode, report: ServiceReport) -> CatalogService:
    service = report.service
    return CatalogService(
        node=node, service_id=service.id, name_key=service.name, definition=as_json(service), **_INDEXES
    )


def _check(node: CatalogNode, service: CatalogService | None, check: Check) -> CatalogCheck:
    result = {"name": check.name, "type": check.type, "status": check.status, "output": check.output}
    row = CatalogCheck(node=node, service=service, check_id=check.id, status_since=timezone.now(), **result, **_INDEXES)
    row.endpoint = f"port {plan.PORT}" if service else ""  # not an argument, since release 1 has no such field
    return row
