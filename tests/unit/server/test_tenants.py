import uuid

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from apps.access.actions import delete_token
from apps.access.models import Tenant, Token, User
from apps.core.actor import SYSTEM
from apps.core.models import Pulse
from apps.hypervisors.models import Image, Instance
from tests.support.edits import post_form
from tests.support.rows import make_agent, make_token


@pytest.fixture
def acme():
    return Tenant.objects.create(name="acme")


@pytest.fixture
def member(acme):
    client = Client()
    client.force_login(User.objects.create(username="member", role="tenant", tenant=acme))
    return client


def test_a_member_lands_on_instances_in_a_frame_with_nothing_of_the_fleet(member, console):
    make_agent()
    Pulse.objects.all().delete()
    fleet = ["search-all", "No pulse", "/alert-routes/", "/hosts/", "/findings/"]

    def shown(client, **options):
        return [words for words in fleet if words in client.get("/images/", **options).text]

    assert member.get("/")["Location"] == "/instances/"
    assert (shown(console), shown(member), shown(member, headers={"HX-Request": "true"})) == (fleet, [], [])
    assert [member.get(path).status_code for path in ("/api/docs/", "/api/v1/schema/")] == [200, 200]


def test_admins_change_tenants_staff_read_them_and_a_member_reads_its_own(api, api_as, member):
    url, operator = "/api/v1/tenants/", api_as("operator")
    assert api.post(url, {"name": "rival.org", "max_vcpus": 8, "networks": ["lan"]}).status_code == 201
    assert api.patch(f"{url}rival.org/", {"max_vcpus": None}).json()["max_vcpus"] is None
    assert api.patch(f"{url}rival.org/", {"name": "other"}).json() == {"name": ["A tenant cannot be renamed."]}
    assert list(api.post(url, {"name": "x", "max_vcpus": -1, "bridges": "br0"}).json()) == ["max_vcpus", "bridges"]

    assert (operator.get(url).json()["count"], operator.patch(f"{url}acme/", {}).status_code) == (2, 403)
    assert [each["name"] for each in member.get(url).json()["results"]] == ["acme"]
    assert (member.get(f"{url}rival.org/").status_code, "rival" in member.get("/tenants/").text) == (404, False)


def test_a_tenant_is_deleted_only_when_it_is_empty(api, acme, member):
    token, image = make_token(tenant=acme), Image.objects.create(name="disk", tenant=acme, size=1)
    instance = Instance.objects.create(name="web", tenant=acme, vcpus=1, memory_mb=32, disk_gb=1)

    refused = api.delete("/api/v1/tenants/acme/")
    assert (refused.status_code, "1 user, 1 token, 1 image, 1 instance" in refused.text) == (409, True)

    User.objects.all().delete()
    delete_token(token, actor=SYSTEM)
    image.delete()
    instance.become("deleted")
    assert api.delete("/api/v1/tenants/acme/").status_code == 204
    assert Token.objects.get(pk=token.pk).state == "deleted"
    assert api.delete(f"/api/v1/tenants/{Tenant.default()}/").status_code == 409


def test_role_and_tenant_must_fit(api, acme):
    def made(route, **fields):
        return api.post(f"/api/v1/{route}/", fields).json()

    assert {"role": "tenant", "tenant": "acme"}.items() <= made("tokens", tenant="acme").items()
    assert made("users", username="a", password="a long passphrase", role="tenant", tenant="acme")["tenant"] == "acme"
    assert made("tokens", role="tenant") == {"tenant": ["The tenant role needs a tenant."]}
    assert made("tokens", tenant="nobody") == {"tenant": ["There is no tenant named nobody."]}
    assert list(made("tokens", role="admin", tenant="acme")) == ["role"]
    assert list(made("tokens", tenant="acme", deploys=["staging"])) == ["deploys"]
    assert api.patch(f"/api/v1/tokens/{uuid.UUID(int=2)}/", {"tenant": "acme"}).status_code == 409


def test_acl_write_does_not_reach_a_tenants_token(api_as, acme):
    manager, url = api_as(rules='acl = "write"'), f"/v1/acl/token/{make_token(tenant=acme).pk}"

    assert [call(url).status_code for call in (manager.get, manager.put, manager.delete)] == [404, 403, 403]


def test_the_forms_take_a_tenant_by_name_and_keep_it(console):
    console.post("/tenants/new/", {"name": "acme", "max_image_gb": 5, "networks": "lan, dmz"})
    tenant = Tenant.objects.get()
    assert (tenant.max_image_gb, tenant.max_vcpus, tenant.networks) == (5, None, ["lan", "dmz"])

    post_form(console, f"/tenants/{tenant.pk}/", {"name": "renamed", "max_vcpus": 4})
    console.post("/tokens/new/", {"tenant": "acme"})

    token = Token.objects.get(tenant__name="acme", tenant__max_vcpus=4)
    assert token.role == "tenant"
    assert '<option value="acme" selected>' in console.get(f"/tokens/{token.pk}/").text


def test_lists_take_a_fixed_number_of_queries(console):
    def queries_after_adding(*names):
        for name in names:
            tenant = Tenant.objects.create(name=name)
            make_token(tenant=tenant)
            User.objects.create(username=name, role="tenant", tenant=tenant)
            Image.objects.create(name=name, tenant=tenant, size=1)
        with CaptureQueriesContext(connection) as captured:
            for name in ("tenants", "users", "tokens", "images"):
                assert all(names[0] in console.get(f"{prefix}/{name}/").text for prefix in ("", "/api/v1"))
        return len(captured)

    assert queries_after_adding("first") == queries_after_adding("second", "third")
