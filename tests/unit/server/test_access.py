from datetime import timedelta

import pytest
from django.test import Client
from rest_framework.test import APIClient

from apps.access.actions import delete_token
from apps.access.models import ANONYMOUS_TOKEN_ID, MANAGEMENT_POLICY_ID, Policy, Token, User
from apps.agents import enrolment
from apps.agents.models import Contender, Environment
from apps.alerts.models import Route
from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry
from apps.findings.models import Finding
from apps.services.models import Service
from tests.support.rows import join_request, make_agent, make_token, report_in_full, service_report

ROLES = ["viewer", "operator", "admin"]
LATER = "2100-01-01T00:00:00Z"
CHANGES = [
    ("operator", "post", "findings/{finding}/acknowledge/", None),
    ("operator", "post", "findings/{finding}/mute/", {"until": LATER}),
    ("operator", "post", "findings/{finding}/unmute/", None),
    ("operator", "post", "silences/", {"host": "web-1", "ends_at": LATER}),
    ("operator", "post", "services/{service}/approve/", None),
    ("operator", "post", "services/{service}/evict/", None),
    ("operator", "post", "hosts/web-1/sync/", None),
    ("operator", "post", "hosts/web-1/revoke/", None),
    ("operator", "post", "hosts/web-1/retire/", None),
    ("operator", "post", "alert-routes/{route}/test/", None),
    ("admin", "patch", "hosts/web-1/", {"labels": {"tier": "front"}}),
    ("admin", "patch", "hosts/web-1/", {"environment": "default"}),
    ("admin", "post", "contenders/{contender}/approve/", None),
    ("admin", "post", "join-tokens/", {}),
    ("admin", "post", "environments/", {"name": "new"}),
    ("admin", "post", "alert-routes/", {"name": "new", "recipients": ["ops@example.org"]}),
    ("admin", "patch", "alert-routes/{route}/", {"enabled": False}),
    ("admin", "delete", "alert-routes/{route}/", None),
    ("admin", "post", "users/", {"username": "new", "password": "a long passphrase"}),
    ("admin", "post", "policies/", {"name": "new"}),
    ("admin", "post", "tokens/", {"role": "viewer"}),
]


@pytest.fixture
def keys(settings):
    settings.EMAIL_HOST = "127.0.0.1"  # mail is queued here, and never sent
    report_in_full(make_agent("web-1", "staging"), service_report("web"))
    Environment.default()
    with pytest.raises(enrolment.TurnedAway):
        enrolment.enrol(join_request("web-1"), "")
    Route.objects.create(name="ops", recipients=["ops@example.org"])
    return {model.__name__.lower(): model.objects.get().pk for model in (Finding, Service, Route, Contender)}


@pytest.mark.parametrize("way_in", ["api_as", "console_as"])
@pytest.mark.parametrize(("least", "method", "path", "body"), CHANGES)
@pytest.mark.one_stack
def test_a_change_needs_its_role_by_token_and_by_login_alike_and_is_audited(
    request, keys, way_in, least, method, path, body
):
    weak, strong = (request.getfixturevalue(way_in)(role) for role in (ROLES[ROLES.index(least) - 1], least))
    entries = AuditEntry.objects.count()

    def call(client):
        options = {"format": "json"} if isinstance(client, APIClient) else {"content_type": "application/json"}
        return getattr(client, method)(f"/api/v1/{path.format(**keys)}", body or {}, **options)

    assert (call(APIClient()).status_code, call(weak).status_code) == (401, 403)
    assert AuditEntry.objects.count() == entries
    assert call(strong).status_code in (200, 201, 202, 204)
    assert AuditEntry.objects.count() > entries
    assert AuditEntry.objects.first().actor_kind == ("token" if way_in == "api_as" else "user")


@pytest.mark.parametrize(
    ("least", "name"),
    [
        ("viewer", "hosts"),
        ("operator", "audit"),
        *(("admin", each) for each in ("users", "tokens", "policies", "join-tokens")),
    ],
)
def test_a_list_needs_the_same_role_in_console_and_api(api_as, console_as, least, name):
    assert Client().get(f"/{name}/").status_code == 302
    assert api_as().get(f"/api/v1/{name}/").status_code == 403
    for role in ROLES:
        expected = 200 if ROLES.index(role) >= ROLES.index(least) else 403
        assert console_as(role).get(f"/{name}/").status_code == expected
        assert api_as(role).get(f"/api/v1/{name}/").status_code == expected


def test_console_forms_and_bulk_actions_hold_the_same_line(keys, console_as):
    viewer, operator = console_as("viewer"), console_as("operator")
    approve = {"action": "Approve", "row": keys["service"]}

    assert viewer.post("/services/", approve).status_code == 403
    assert operator.post("/hosts/web-1/edit/", {"labels": "a=b"}).status_code == 403
    assert operator.post("/join-tokens/new/", {}).status_code == 403
    assert operator.post("/services/", approve).json() == {"detail": "Approve: done for 1."}


def test_a_login_cannot_change_anything_from_another_site(keys):
    client = Client(enforce_csrf_checks=True)
    client.force_login(User.objects.create(username="admin", role="admin"))

    assert client.post("/api/v1/hosts/web-1/retire/").status_code == 403


def test_a_deploy_token_reaches_its_environments_and_no_other(keys, api_as):
    deployer = api_as(deploys=["staging"])

    assert deployer.post("/api/v1/join-tokens/", {"environment": "staging"}).status_code == 201
    assert deployer.patch("/api/v1/hosts/web-1/", {"labels": {"a": "b"}}).status_code == 200
    assert [each.get("/api/v1/contenders/").json()["count"] for each in (deployer, api_as(deploys=["x"]))] == [1, 0]
    assert deployer.post(f"/api/v1/contenders/{keys['contender']}/approve/").status_code == 204
    for body in ({"environment": "production"}, {}):
        assert deployer.post("/api/v1/join-tokens/", body).status_code == 403
    assert deployer.patch("/api/v1/hosts/web-1/", {"environment": None}).status_code == 403
    assert api_as(deploys=["default"]).patch("/api/v1/hosts/web-1/", {"environment": None}).status_code == 403
    assert deployer.get("/api/v1/findings/").status_code == 403


def test_a_secret_is_shown_once_and_stored_nowhere(api):
    made = api.post("/api/v1/tokens/", {"role": "viewer"}).json()
    api.post("/api/v1/users/", {"username": "new", "password": "a long passphrase"})

    assert api.get(f"/api/v1/tokens/{made['id']}/").json()["secret"] is None
    stored = str([list(model.objects.values()) for model in (Token, User, AuditEntry)])
    assert made["secret"] not in stored
    assert "a long passphrase" not in stored
    assert User.objects.get().password not in str(list(AuditEntry.objects.values()))


def test_an_expired_or_deleted_token_is_refused(clock):
    expiring = make_token(role="admin", expires_at=clock.now + timedelta(hours=1))
    deleted = make_token(role="admin")
    delete_token(deleted, actor=SYSTEM)
    clock.advance(3600)

    for secret, state in ((expiring.secret, "expired"), (deleted.secret, "deleted"), ("other", "unknown")):
        response = APIClient(headers={"Authorization": f"Bearer {secret}"}).get("/api/v1/hosts/")
        assert (response.status_code, response.json()) == (401, {"detail": f"The token is {state}."})


def test_the_last_admin_and_the_built_ins_stay(api, console):
    assert api.delete("/api/v1/users/admin/").status_code == 409
    assert api.patch("/api/v1/users/admin/", {"role": "viewer"}).status_code == 409
    assert api.patch(f"/api/v1/tokens/{ANONYMOUS_TOKEN_ID}/", {"role": "admin"}).status_code == 409
    assert api.delete("/api/v1/policies/global-management/").status_code == 409


def test_policies_and_tokens_through_consuls_api(api_as):
    manager = api_as(rules='acl = "write"')
    as_the_cli_sends = {"ID": "", "Name": "web", "Rules": 'service "web" { policy = "write" }', "Hash": None}
    policy = manager.put("/v1/acl/policy", {**as_the_cli_sends, "Datacenters": None, "CreateIndex": 0}).json()
    token = manager.put("/v1/acl/token", {"Policies": [{"ID": "", "Name": "web"}], "ExpirationTTL": "1h"}).json()
    url = f"/v1/acl/token/{token['AccessorID']}"

    own = Client(headers={"X-Consul-Token": token["SecretID"]})
    assert own.get("/v1/acl/token/self").json()["Policies"] == [{"ID": policy["ID"], "Name": "web"}]
    assert own.get("/v1/acl/tokens").status_code == Client().get("/v1/acl/policies").status_code == 403
    assert manager.get(url).json() == token
    assert manager.get("/v1/acl/policy/name/web").json() == policy
    assert api_as(rules='acl = "read"').delete(url).status_code == 403
    assert manager.delete(url).json() is True
    assert manager.get(url).status_code == 404
    assert own.get("/v1/acl/token/self").text.startswith("ACL not found")

    bad = manager.put("/v1/acl/policy", {"Name": "bad", "Rules": '\nservice "x" {'})
    assert (bad.status_code, bad.text) == (400, "Rules: line 2: this '{' is never closed")


@pytest.mark.parametrize("privilege", [{"role": "viewer"}, {"deploys": ["staging"]}])
def test_acl_write_never_reaches_a_token_that_carries_a_role(api_as, privilege):
    manager, token = api_as(rules='acl = "write"'), make_token(**privilege)
    url, policy_url = f"/v1/acl/token/{token.pk}", f"/v1/acl/policy/{token.policies.get().pk}"

    assert str(token.pk) not in manager.get("/v1/acl/tokens").text
    assert manager.get(url).status_code == 404
    assert manager.put(url, {"Policies": [{"ID": str(MANAGEMENT_POLICY_ID)}]}).status_code == 403
    assert manager.delete(url).status_code == manager.delete(policy_url).status_code == 403
    assert manager.put(policy_url, {"Name": "renamed"}).status_code == 403
    assert manager.put("/v1/acl/token", {"AccessorID": str(token.pk)}).status_code == 400
    assert manager.put("/v1/acl/token", {"Role": "admin"}).status_code == 400
    assert manager.post("/api/v1/tokens/", {"role": "admin"}).status_code == 403
    assert Token.objects.get(pk=token.pk).digest == token.digest
    assert not Policy.objects.filter(name="renamed").exists()


def test_a_service_identity_is_checked_shown_and_replaced(api_as):
    manager = api_as(rules='acl = "write"')
    token = manager.put("/v1/acl/token", {"ServiceIdentities": [{"ServiceName": "web", "Datacenters": None}]}).json()
    url = f"/v1/acl/token/{token['AccessorID']}"
    assert manager.get(url).json()["ServiceIdentities"] == [{"ServiceName": "web"}]

    for identity in ({"ServiceName": "Web"}, {"ServiceName": ""}, {"ServiceName": "web", "Datacenters": [""]}):
        refused = manager.put(url, {"ServiceIdentities": [identity]})
        assert (refused.status_code, refused.text.startswith("ServiceIdentities")) == (400, True)
    assert "ServiceIdentities" not in manager.put(url, {}).json()


def test_an_acl_call_that_is_not_served_is_no_error_in_the_log(client, caplog):
    assert client.get("/v1/acl/auth-methods").status_code == 501
    assert caplog.messages == []
