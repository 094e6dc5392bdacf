"""ACL roles, identities and kept secrets: what they grant, who follows them, and what Consul's calls give back."""

import uuid
from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection
from django.test import Client

from apps.access.actions import follow_datacenter_setting
from apps.access.lookup import find_token, tokens_with_rules
from apps.access.models import ANONYMOUS_TOKEN_ID, AclRole, KeptSecret, Policy, Token, User
from apps.core.changes import changed_since, current_index
from apps.core.models import AuditEntry
from apps.core.sql import fetch
from tests.support.edits import post_form
from tests.support.rows import make_token, writing_to
from trimtab_agent.shared.acl import Rights, Rule, parse_policy


@pytest.fixture
def manager(api_as):
    return api_as(rules='acl = "write"')


@pytest.fixture
def put(manager):
    def put(path, **body):
        answer = manager.put(f"/v1/acl/{path}", body)
        assert answer.status_code == 200, answer.text
        return answer.json()

    return put


def row_of(token):
    return Token.objects.get(pk=token["AccessorID"])


def rights_of(token):
    """Agents' copies and registrations read them in two ways, which must agree."""
    digest = row_of(token).digest
    ((_, rules),) = tokens_with_rules([digest])
    assert set(rules) == set(find_token(digest).rules())
    return Rights(rules)


def writable(token, resource, *names):
    granted = rights_of(token)
    return [name for name in names if granted.may_write(resource, name)]


def named(*names):
    return [{"Name": name} for name in names]


def test_a_token_has_what_its_acl_roles_have_and_any_deny_wins(put):
    put("policy", Name="open", Rules=writing_to("a", "b"))
    put("policy", Name="shut", Rules='service "b" { policy = "deny" }')
    put("role", Name="policies", Policies=named("shut"), ServiceIdentities=[{"ServiceName": "c"}])
    put("role", Name="host", NodeIdentities=[{"NodeName": "web-1", "Datacenter": "dc1"}])
    token = put("token", Policies=named("open"), Roles=named("policies", "host"))

    assert writable(token, "service", "a", "b", "c", "d") == ["a", "c"]
    assert writable(token, "node", "web-1", "web-2") == ["web-1"]


def test_what_is_for_another_datacenter_grants_nothing_until_this_one_has_that_name(put, settings):
    follow_datacenter_setting()
    put("policy", Name="far", Rules=writing_to("a"), Datacenters=["dc2"])
    token = put(
        "token",
        Policies=named("far"),
        ServiceIdentities=[{"ServiceName": "b", "Datacenters": ["dc1"]}, {"ServiceName": "c", "Datacenters": ["dc2"]}],
        NodeIdentities=[{"NodeName": "n", "Datacenter": "dc2"}],
        TemplatedPolicies=[{"TemplateName": "builtin/service", "TemplateVariables": {"name": "d"}}],
    )
    assert writable(token, "service", *"abcd") + writable(token, "node", "n") == ["b", "d"]
    before = current_index()
    follow_datacenter_setting()
    assert changed_since(before) == {}

    settings.DATACENTER = "dc2"
    follow_datacenter_setting()

    assert writable(token, "service", *"abcd") + writable(token, "node", "n") == ["a", "c", "d", "n"]
    assert row_of(token).topic in changed_since(before)


@pytest.mark.parametrize("kind", ["role", "policy"])
@pytest.mark.parametrize("method", ["put", "delete"])
def test_a_change_behind_an_acl_role_moves_its_holders_and_no_others(manager, put, kind, method):
    put("policy", Name="web", Rules=writing_to("web"))
    put("role", Name="web", Policies=named("web"))
    holder, _ = put("token", Roles=named("web")), put("token")
    before = current_index()

    assert getattr(manager, method)(f"/v1/acl/{kind}/name/web", {"Name": "web"}).status_code == 200

    assert set(changed_since(before)) == {"acl", row_of(holder).topic}
    assert writable(holder, "service", "web") == []


def test_acl_write_cannot_reach_a_token_with_a_role_through_an_acl_role(manager, put):
    put("policy", Name="web")
    put("role", Name="web", Policies=named("web"))
    viewer = make_token(role="viewer")
    viewer.acl_roles.add(AclRole.objects.get())

    for path in ("role/name/web", "policy/name/web"):
        assert manager.put(f"/v1/acl/{path}", {"Name": "web"}).status_code == 403
        assert manager.delete(f"/v1/acl/{path}").status_code == 403
    assert manager.put(f"/v1/acl/token/{viewer.pk}/clone").status_code == 404


@pytest.mark.parametrize("source", [{"acl_roles": ["managers"]}, {"templated_policies": ["builtin/nomad-server"]}])
def test_the_acl_right_ends_with_the_owner_wherever_it_comes_from(api, console, source):
    api.post("/api/v1/acl-roles/", {"name": "managers", "policies": ["global-management"]})
    made = console.post("/api/v1/tokens/", source, content_type="application/json").json()
    caller = Client(headers={"X-Consul-Token": made["secret"]})
    assert caller.get("/v1/acl/roles").status_code == 200
    User.objects.create(username="other", role="admin")

    assert api.delete("/api/v1/users/admin/").status_code == 204

    assert caller.get("/v1/acl/roles").status_code == 403
    assert writable({"AccessorID": made["id"]}, "service", "web") == ["web"]


def test_a_secret_comes_back_to_acl_write_alone_and_is_stored_encrypted(api, api_as, console, manager, put):
    token = put("token")
    secret, url = token["SecretID"], f"/v1/acl/token/{token['AccessorID']}"
    reader = api_as(rules='acl = "read"')

    assert manager.get(url).json()["SecretID"] == api.get(url).json()["SecretID"] == secret
    assert secret in manager.get("/v1/acl/tokens").text
    assert {each["SecretID"] for each in [reader.get(url).json(), *reader.get("/v1/acl/tokens").json()]} == {"<hidden>"}
    pages = ("/api/v1/tokens/", "/api/v1/audit/", "/api/v1/settings/", "/tokens/", f"/tokens/{token['AccessorID']}/")
    for page in (*pages, f"/admin/access/keptsecret/{token['AccessorID']}/change/"):
        answer = console.get(page)
        assert (answer.status_code, secret in answer.text) == (200, False), page
    stored = [bytes(value) for (value,) in fetch("SELECT value FROM access_keptsecret")]
    assert [secret.encode() in value for value in stored] == [False]

    manager.delete(url)
    assert not KeptSecret.objects.exists()


def test_a_token_with_a_role_keeps_no_secret_and_a_kept_one_gets_no_role(api, put):
    viewer = make_token(role="viewer")
    assert api.put(f"/v1/acl/token/{viewer.pk}", {"SecretID": viewer.secret}).json()["SecretID"] == "<hidden>"
    clone = api.put(f"/v1/acl/token/{viewer.pk}/clone").json()
    assert not row_of(clone).is_privileged

    for more in ({"role": "viewer"}, {"deploys": ["prod"]}):
        assert api.patch(f"/api/v1/tokens/{clone['AccessorID']}/", more).status_code == 409
    assert [str(kept.pk) for kept in KeptSecret.objects.all()] == [clone["AccessorID"]]


def test_a_secret_that_was_never_kept_is_hidden_until_its_holder_gives_it(manager, put):
    older = make_token()
    path = f"token/{older.pk}"

    assert put(path, **manager.get(f"/v1/acl/{path}").json())["SecretID"] == "<hidden>"
    assert manager.put(f"/v1/acl/{path}", {"SecretID": str(uuid.uuid4())}).status_code == 400
    assert put(path, SecretID=older.secret)["SecretID"] == older.secret


def test_what_was_sent_is_read_back_in_its_order_and_sending_that_changes_nothing(manager, put):
    links = {kind: [put(kind, Name=name) for name in "bca"] for kind in ("policy", "role")}
    sent = {
        "AccessorID": str(uuid.uuid4()),
        "SecretID": str(uuid.uuid4()),
        "Description": "",
        "Local": True,
        "ExpirationTime": "2099-01-01T00:00:00.123456Z",
        "Policies": [{"ID": each["ID"], "Name": each["Name"]} for each in links["policy"]],
        "Roles": [{"ID": each["ID"], "Name": each["Name"]} for each in links["role"]],
        "ServiceIdentities": [{"ServiceName": "web", "Datacenters": ["dc2", "dc1"]}, {"ServiceName": "db"}],
        "NodeIdentities": [{"NodeName": "z", "Datacenter": "dc1"}, {"NodeName": "a", "Datacenter": "dc2"}],
        "TemplatedPolicies": [
            {"TemplateName": "builtin/node", "TemplateVariables": {"name": "z"}, "Datacenters": ["dc1"]},
            {"TemplateName": "builtin/dns"},
        ],
    }
    put("token", **sent)
    read, entries = manager.get(f"/v1/acl/token/{sent['AccessorID']}").json(), AuditEntry.objects.count()

    assert {key: read[key] for key in sent} == sent
    assert put(f"token/{sent['AccessorID']}", **read) | {"ModifyIndex": 0} == read | {"ModifyIndex": 0}
    assert AuditEntry.objects.count() == entries


@pytest.mark.parametrize("ending", ["deleted", "expired"])
def test_an_ended_tokens_id_can_be_used_again_but_not_its_secret(manager, put, clock, ending):
    first = put("token", Policies=named("global-management"), ExpirationTTL="1h")
    url, digest = f"/v1/acl/token/{first['AccessorID']}", row_of(first).digest
    child = Client(headers={"X-Consul-Token": first["SecretID"]}).put("/v1/acl/token").json()
    if ending == "deleted":
        manager.delete(url)
    else:
        clock.now += timedelta(hours=2)
    assert (manager.get(url).status_code, manager.get(url).text[:13]) == (404, "ACL not found")

    same = {key: first[key] for key in ("AccessorID", "SecretID")}
    assert manager.put("/v1/acl/token", same).status_code == 400
    second = put("token", AccessorID=first["AccessorID"])

    connection.check_constraints()
    assert (second["Policies"], find_token(digest).state) == ([], "deleted")
    assert row_of(child).parent.digest == digest


def test_the_anonymous_token_takes_back_what_it_gave_with_an_acl_role(manager, put):
    put("role", Name="dns", TemplatedPolicies=[{"TemplateName": "builtin/dns"}])
    read = manager.get(f"/v1/acl/token/{ANONYMOUS_TOKEN_ID}").json()

    saved = put(f"token/{ANONYMOUS_TOKEN_ID}", **read, Roles=named("dns"))

    assert (saved["SecretID"], rights_of(saved).may_read("service", "web")) == ("anonymous", True)


def test_a_management_token_has_all_of_consuls_api_and_nothing_else(put):
    manager, reader = (put("token", Policies=named(each)) for each in ("global-management", "builtin/global-read-only"))

    for resource in ("service", "node", "agent", "key", "session"):
        assert rights_of(manager).may_write_all(resource)
        assert (rights_of(reader).may_read_all(resource), writable(reader, resource, "x")) == (True, [])
    assert Client(headers={"Authorization": f"Bearer {manager['SecretID']}"}).get("/api/v1/hosts/").status_code == 403


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ({"ServiceIdentities": [{"ServiceName": "web:dc2"}]}, 'ServiceName cannot hold ":"'),
        ({"NodeIdentities": [{"NodeName": "web"}]}, "needs its datacenter, as in web:dc1"),
        ({"TemplatedPolicies": [{"TemplateName": "builtin/other"}]}, "is not one of builtin/service"),
        ({"TemplatedPolicies": [{"TemplateName": "builtin/service"}]}, "needs a name"),
        ({"Policies": named("missing")}, '"missing" is no policy'),
        ({"Namespace": "team"}, "Namespace is not supported"),
    ],
)
def test_a_bad_acl_role_is_refused_with_its_cause(manager, body, says):
    answer = manager.put("/v1/acl/role", {"Name": "new", **body})

    assert (answer.status_code, says in answer.text, AclRole.objects.exists()) == (400, True, False), answer.text


def test_a_policys_page_marks_what_grants_nothing(api, console):
    rules = 'key_prefix "" { policy = "read" }\nevent "<b>" { policy = "write" }'
    policy = api.post("/api/v1/policies/", {"name": "team/app", "rules": rules}).json()

    assert (policy["rules"], policy["idle"]) == (rules, ['event "<b>": Trimtab has no user events.'])
    assert "<li>event &quot;&lt;b&gt;&quot;: Trimtab has no" in console.get(f"/policies/{policy['id']}/").text
    moved = api.patch("/api/v1/policies/team/app/", {"datacenters": ["dc2"]}).json()
    assert moved["idle"] == ["Every rule: the policy is for dc2, and this is dc1."]


def test_saving_a_policy_with_a_slip_leads_to_the_page_that_marks_it(console):
    typed = {"name": "slip", "description": "one\r\ntwo", "rules": 'servce "web" {\r\n  policy = "write"\r\n}'}

    page = post_form(console, "/policies/new/", typed)

    policy = Policy.objects.get(name="slip")
    assert (policy.description, policy.rules) == ("one\ntwo", 'servce "web" {\n  policy = "write"\n}')
    assert "<li>&quot;servce&quot;: Trimtab does not know this word" in console.get(page.url).text


def test_a_long_description_comes_back_whole_and_is_one_short_line_in_messages(manager, put):
    description = f"For\tthe shop.\n{'x' * 300}\n"
    made = [put(kind, Name="shop", Description=description) for kind in ("policy", "role")]
    token = put("token", Description=description)

    assert {each["Description"] for each in (*made, token)} == {description}
    assert str(row_of(token)) == f'"For the shop. {"x" * 241}…" ({token["AccessorID"][:8]})'
    assert manager.put("/v1/acl/token", {"Description": "x" * 4097}).status_code == 400


def test_a_blank_rule_that_release_1_stored_is_dropped_and_the_rest_kept():
    twice = 'service "a" { policy = "deny" intentions = "" } service "a" { policy = "write" }'
    Policy.objects.create(name="blank", rules=f'key "x" {{}} operator = false {twice}')
    Policy.objects.create(name="sound", rules=twice)

    import_module("apps.access.migrations.0009_blank_rules").drop_blank_rules(apps, None)

    both = [Rule("service", "a", False, level) for level in ("deny", "write")]
    assert parse_policy(Policy.objects.get(name="blank").rules) == both
    assert Policy.objects.get(name="sound").rules == twice
