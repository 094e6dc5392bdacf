"""Every route that Django serves, against every kind of caller, held to tests/support/route_rules.py."""

import json
import logging
import re

import pytest
from django.test import Client

from apps.access.actions import delete_token
from apps.access.models import Tenant, User
from apps.core.actor import SYSTEM
from tests.support.route_rules import ANYONE, BODIES, NOT_TOKENS, RULES
from tests.support.rows import join_request, make_agent, make_token
from tests.support.specimens import (
    CLOUD,
    ENVIRONMENT,
    SPARE_CLOUD,
    SPARE_ENVIRONMENT,
    TENANT,
    keys_for,
    specimens_in,
    undone,
)
from tests.support.url_table import ADMIN_SITE, CALLS, METHODS, starred


def covers(line, method, template):
    methods, *paths = line.replace("*", r"\*").split()
    return method in methods.split(",") and any(re.fullmatch(path, starred(template)) for path in paths)


def rules_for(method, template):
    return [callers for callers, line in RULES if covers(line, method, template)]


def test_each_route_has_one_rule_and_each_rule_a_route():
    assert [call for call in CALLS if len(rules_for(*call)) != 1] == []
    assert [line for _, line in RULES if not any(covers(line, *call) for call in CALLS)] == []


@pytest.fixture
def specimens(db, monkeypatch, settings, tmp_path):
    return specimens_in(tmp_path, monkeypatch, settings)


@pytest.fixture
def callers(db, monkeypatch):
    """For each kind: the headers of its token and, if it is a person, of its login."""
    monkeypatch.setattr(logging.getLogger("django.request"), "disabled", True)  # or it would keep every refusal
    tenants = {"member": Tenant.objects.get_or_create(name=TENANT)[0], "rival": Tenant.objects.create(name="rival")}
    people = {role: {"role": role} for role in ("viewer", "operator", "admin")}
    people |= {name: {"role": "tenant", "tenant": tenant} for name, tenant in tenants.items()}
    tokens = people | {
        "deployer": {"deploys": [ENVIRONMENT, SPARE_ENVIRONMENT]},
        "other-deployer": {"deploys": ["other"]},
        "planner": {"plans": [ENVIRONMENT, SPARE_ENVIRONMENT]},
        "other-planner": {"plans": ["other"]},
        "reports": {"puppet": "reports"},
        "enc": {"puppet": "enc"},
        "weigher": {"weighs": CLOUD},
        "other-weigher": {"weighs": SPARE_CLOUD},
        "acl-reader": {"rules": 'acl = "read"'},
        "acl-writer": {"rules": 'acl = "write"\nservice_prefix "" { policy = "write" }'},
        "deleted-admin": {"role": "admin"},
    }
    made = {name: make_token(**fields) for name, fields in tokens.items()}
    delete_token(made["deleted-admin"], actor=SYSTEM)
    secrets = {name: token.secret for name, token in made.items()}
    secrets |= {"agent": f"{make_agent().pk}:secret", "join-token": join_request("new").join_key}
    found = [("anonymous", "nothing", {})]
    found += [(name, "token", {"Authorization": f"Bearer {secret}"}) for name, secret in secrets.items()]
    for name, fields in people.items():
        browser = Client()
        browser.force_login(User.objects.create(username=name, password="!", **fields))
        found.append((name, "login", {"Cookie": f"trimtab_session={browser.session.session_key}"}))
    assert {name for name, _, _ in found} == ANYONE | NOT_TOKENS
    return found


def send(client, method, template, path, headers):
    client.cookies.clear()
    with undone():
        if method not in METHODS:
            return client.post(path, {"action": method.replace("-", " ")}, headers=headers)
        if method == "GET" or not path.startswith(("/api/", "/v1/")):
            return client.generic(method, path, headers=headers)
        body = json.dumps(BODIES.get(f"{method} {starred(template)}", {}))
        return client.generic(method, path, body, "application/json", headers=headers)


def is_refusal(response):
    """What is not the caller's to see is a 404. That cannot hide a wrong URL, since others are served there."""
    return response.status_code in (401, 403, 404) or re.match(r"(/admin)?/login/\?", response.get("Location", ""))


def ways_into(path):
    """A token is nothing to the console, and a login nothing to Consul's API or to Puppet's receiver."""
    if path.startswith(("/v1/", "/api/v1/puppet/reports")):
        return ["token"]
    return ["token", "login"] if path.startswith(("/api/v1/", "/metrics")) else ["login"]


@pytest.mark.one_stack  # other tests run each route's SQL on both
def test_every_route_serves_those_that_its_rule_names_and_refuses_all_others(client, specimens, callers):
    """Each caller comes the route's usual way. One also comes the other way: an admin, where that must open nothing."""
    wrong = []
    for method, template in CALLS:
        (allowed,) = rules_for(method, template) or [set()]
        path, ways = template.format(**keys_for(template, specimens)), ways_into(template)
        for name, way, headers in callers:
            if way in ("nothing", ways[0]) or name == ("member" if way in ways else "admin"):
                expected = (name if way in ways else "anonymous") in allowed
                if way == "login" and not expected and way in ways:
                    headers = {**headers, "HX-Request": "true"}  # the same refusal, with no page to render
                response = send(client, method, template, path, headers)
                if bool(is_refusal(response)) == expected or response.status_code == 405:
                    wrong.append(f"{method} {template}: {response.status_code} for {name} by {way}")

    assert not wrong, "\n".join(wrong)


@pytest.mark.one_stack
def test_the_admin_site_refuses_all_but_an_admins_login(client, callers):
    """Its routes are generated, and one guard wraps them all. So each meets an operator, and two everyone."""
    (operator,) = [caller for caller in callers if caller[:2] == ("operator", "login")]
    calls = [(re.sub(r"\{\w+\}", "access", template), operator) for template in ADMIN_SITE]
    calls += [(path, caller) for path in ("/admin/", "/admin/access/user/") for caller in callers]
    calls.remove(("/admin/logout/", operator))  # it sends them to /admin/

    served = [(path, *who) for path, (*who, headers) in calls if not is_refusal(client.get(path, headers=headers))]

    assert served == [("/admin/", "admin", "login"), ("/admin/access/user/", "admin", "login")]
