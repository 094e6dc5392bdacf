"""Makes rows through the product's own actions, for tests that need no processes."""

import copy
import json
import uuid

from django.db import connection

from apps.access.actions import save_policy, save_token
from apps.access.models import Policy, Token
from apps.agents import enrolment
from apps.agents.actions import create_join_token
from apps.agents.models import Agent, Host, JoinToken
from apps.core.actor import SYSTEM
from apps.findings.kinds import Kind
from apps.findings.observations import Cause, Observation, Place
from apps.services.external import actions as external
from apps.services.external.bodies import read_registration
from apps.services.external.models import ExternalNode
from apps.services.sync import Sent, take_in_all
from trimtab_agent.shared import wire
from trimtab_agent.shared.abilities import ABILITIES
from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.credentials import proof_of
from trimtab_agent.shared.documents import parse_json
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.services import Check, Service, ServiceReport


def writing_to(*names):
    return "".join(f'service "{name}" {{ policy = "write" }}\n' for name in names)


def make_token(rules="", **fields):
    policies = [] if fields.keys() & {"puppet", "weighs"} else [Policy(name=uuid.uuid4().hex, rules=rules)]
    for policy in policies:
        save_policy(policy, actor=SYSTEM)
    token = Token(**fields)
    save_token(token, actor=SYSTEM, policies=policies)
    return token


def join_request(name, environment=None, /, **fields):
    token = JoinToken(**fields)
    create_join_token(token, actor=SYSTEM, environment=environment)
    return wire.Enrol(token.secret, uuid.uuid4(), "secret", name, "machine", "")


def say_hello(agent_id, run=1, machine="machine", place="place"):
    enrolment.open_session(agent_id, wire.Hello(f"{place}-{run}", run, machine, place, "", "1", ABILITIES), "127.0.0.1")
    return Agent.objects.get(pk=agent_id)


def make_agent(name="web-1", environment=None, /, **fields):
    request = join_request(name, environment, **fields)
    enrolment.enrol(request, "127.0.0.1")
    return say_hello(request.agent_id)


def make_agents(count):
    """host-0 joins, and the rest are copies of its rows, which is far quicker."""
    first = make_agent("host-0")
    hosts = Host.objects.bulk_create(_copy(first.host, pk=None, name=f"host-{number}") for number in range(1, count))
    return [first, *Agent.objects.bulk_create(_copy(first, pk=uuid.uuid4(), host=host) for host in hosts)]


def _copy(row, **fields):
    row = copy.copy(row)
    for name, value in fields.items():
        setattr(row, name, value)
    return row


def service_report(name, token=None, status=None, output="", file="/etc/services.d/a.json", **fields):
    service = Service(**{"id": name, "name": name, **fields})
    checks = (Check(f"service:{service.id}", "check", "ttl", status, output),) if status else ()
    return ServiceReport(service, checks, proof_of(token.secret if token else ""), file)


def report_in_full(agent, *reports, seq=1, **fields):
    return take_in(agent, wire.Sync(seq, full=True, services=reports, **fields))


def as_fields(**body):
    return Fields(parse_json(json.dumps(body)))


def as_token(token):
    return {"actor": token.actor, "rights": Rights(token.rules())} if token else {"actor": SYSTEM}


def register_external(node, token=None, **fields):
    body = as_fields(**{"Node": node, "Address": "192.0.2.10", **fields})
    external.register(read_registration(body), **as_token(token))
    return ExternalNode.objects.get(name_key=node.lower())


def observation(subject="web", kind=Kind.SERVICE_ZOMBIE, group=None, cause="It is refused.", **place):
    place = Place(**{"host": "web-1", "environment": "production", **place})
    return Observation(kind, place, subject, cause, "Approve it.", Cause(group or subject))


def as_stored(model):
    """Its table as text, with nothing decrypted."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {model._meta.db_table}")
        return str(cursor.fetchall())


def take_in(agent, message):
    (answer,) = take_in_all([Sent(agent, message)])
    if isinstance(answer, Exception):
        raise answer
    return answer
