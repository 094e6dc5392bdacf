"""Credentials end with the rights of whoever stands behind them, and stay ended."""

from importlib import import_module

import pytest
from django.apps import apps
from django.core.exceptions import ValidationError
from django.test import Client
from rest_framework.test import APIClient

from apps.access.actions import delete_user, save_token, save_user
from apps.access.login.passwords import make_link
from apps.access.models import Policy, Tenant, Token, User
from apps.agents.models import JoinToken
from apps.core.actor import SYSTEM
from apps.core.changes import changed_since, current_index
from apps.core.errors import Forbidden
from apps.core.models import AuditEntry
from apps.hypervisors.images.actions import admit
from apps.hypervisors.models import Image
from tests.support.edits import post_form
from trimtab_agent.shared.acl import Rights

PASSWORD, PROXY_SECRET = "a long passphrase", "s" * 32
ENDINGS = {
    "deleted": lambda api: api.delete("/api/v1/users/ada/"),
    "locked": lambda api: api.patch("/api/v1/users/ada/", {"is_active": False}),
    "demoted": lambda api: api.patch("/api/v1/users/ada/", {"role": "viewer"}),
}
every_ending = pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)


def make_user(name, role="admin"):
    user = User(username=name, role=role)
    save_user(user, actor=SYSTEM, password=PASSWORD)
    return user


def logged_in(name):
    browser = APIClient()
    assert browser.post("/login/", {"username": name, "password": PASSWORD}, format="multipart").status_code == 302
    return browser


@pytest.fixture
def bob():
    make_user("bob")
    return logged_in("bob")


@pytest.fixture
def ada(bob):
    make_user("ada")
    return logged_in("ada")


def issue(maker, **fields):
    """A client that holds the new token, with its row as `token`."""
    made = maker.post("/api/v1/tokens/", fields)
    assert made.status_code == 201, made.text
    holder = APIClient(headers={"Authorization": f"Bearer {made.json()['secret']}"})
    holder.token, holder.url = Token.objects.get(pk=made.json()["id"]), f"/api/v1/tokens/{made.json()['id']}/"
    return holder


def now(holder):
    return Token.objects.get(pk=holder.token.pk)


def is_admin(client):
    return client.get("/api/v1/users/").status_code == 200


@every_ending
def test_tokens_lose_their_rights_with_their_maker_and_do_not_get_them_back(ada, bob, end):
    Tenant.objects.create(name="acme")
    admin = issue(ada, role="admin")
    grandchild = issue(issue(admin, role="admin"), role="admin")
    deployer, puppet, member = issue(ada, deploys=["prod"]), issue(admin, puppet="enc"), issue(ada, tenant="acme")
    for maker in (ada, deployer):
        assert maker.post("/api/v1/join-tokens/", {"environment": "prod"}).status_code == 201
    others = issue(bob, role="admin")

    assert end(bob).status_code < 300
    bob.patch("/api/v1/users/ada/", {"role": "admin", "is_active": True})

    assert [is_admin(each) for each in (admin, grandchild, others)] == [False, False, True]
    assert (now(deployer).deploys, now(puppet).puppet, now(member).tenant, now(member).role) == ([], "", None, "")
    assert [each.state for each in JoinToken.objects.all()] == ["revoked"] * 2
    entry = AuditEntry.objects.get(action="token.lapse", target=str(admin.token))
    assert (entry.actor, entry.detail["role"]["from"], entry.detail["because"][:7]) == ("bob", "admin", "ada was")


def test_a_demotion_leaves_a_token_what_its_owner_still_has(ada, bob):
    tokens = [issue(ada, role=role) for role in ("admin", "operator", "viewer")]

    bob.patch("/api/v1/users/ada/", {"role": "operator"})

    assert [(now(each).role, bool(now(each).lapse)) for each in tokens] == [
        ("operator", True),
        ("operator", False),
        ("viewer", False),
    ]


@every_ending
def test_a_token_from_consuls_api_keeps_its_services_but_cannot_make_a_successor(ada, bob, end):
    body = {"Policies": [{"Name": "global-management"}]}
    made = issue(ada, role="admin").put("/v1/acl/token", body).json()
    manager = APIClient(headers={"X-Consul-Token": made["SecretID"]})
    assert manager.put("/v1/acl/token", body).status_code == 200
    assert bob.get("/api/v1/tokens/?owner=ada").json()["count"] == 3
    index = current_index()

    end(bob)

    token = Token.objects.get(pk=made["AccessorID"])
    assert manager.put("/v1/acl/token", body).status_code == 403
    assert Rights(token.rules()).may_write("service", "web")
    assert token.topic in changed_since(index), "gateways and agents reload it"


@every_ending
def test_what_is_handed_over_outlasts_its_maker_and_ends_with_its_new_owner(ada, bob, end):
    kept, lost = issue(ada, role="admin"), issue(ada, role="admin")
    join = ada.post("/api/v1/join-tokens/", {}).json()["id"]
    make_user("cy")
    assert ada.post(f"{kept.url}hand-over/", {"to": "cy"}).status_code == 204
    assert bob.post("/join-tokens/", {"action": "Take over", "row": join}, format="multipart").status_code == 200

    end(bob)

    assert (is_admin(kept), is_admin(lost), JoinToken.objects.get().state) == (True, False, "usable")
    assert [bob.get(kept.url).json()[name] for name in ("created_by", "owner")] == ["ada", "cy"]
    assert "ada, owned by cy" in bob.get("/tokens/").text
    bob.delete("/api/v1/users/cy/")
    assert not is_admin(kept)


@every_ending
def test_what_a_token_made_before_it_was_handed_over_ends_with_its_new_owner_too(ada, bob, api, end):
    parent = issue(api, role="admin")
    child = issue(parent, role="admin")
    assert ada.post(f"{parent.url}hand-over/", {}).status_code == 204

    end(bob)

    assert (is_admin(parent), is_admin(child)) == (False, False)


def test_only_an_admin_can_be_given_a_token(ada):
    make_user("viewer", "viewer")

    assert ada.post(f"{issue(ada, role='admin').url}hand-over/", {"to": "viewer"}).status_code == 409


def test_whoever_gives_a_lapsed_token_a_role_again_owns_it(ada, bob):
    token = issue(ada, role="admin")
    ENDINGS["deleted"](bob)

    assert bob.patch(token.url, {"description": "only renamed"}).json()["owner"] is None
    assert bob.patch(token.url, {"role": "admin"}).json()["owner"] == "bob"
    assert is_admin(token)


@pytest.mark.parametrize("how", ["deleted", "demoted"])
def test_tokens_end_with_the_token_that_made_them(ada, how):
    parent = issue(ada, role="admin")
    child = issue(parent, role="admin", description="child")
    grandchild = issue(child, deploys=["prod"])
    assert str(child.token.short_id) in ada.get(f"/tokens/{parent.token.pk}/delete/").text

    ada.delete(parent.url) if how == "deleted" else ada.patch(parent.url, {"role": "viewer"})

    assert (is_admin(child), now(grandchild).deploys) == (False, [])


def test_the_acl_right_ends_with_the_policy_that_gave_it_to_the_maker(ada):
    ada.post("/api/v1/policies/", {"name": "acl", "rules": 'acl = "write"'})
    made = issue(ada, policies=["acl"]).put("/v1/acl/token", {"Policies": [{"Name": "global-management"}]}).json()

    ada.patch("/api/v1/policies/acl/", {"rules": ""})

    assert APIClient(headers={"X-Consul-Token": made["SecretID"]}).get("/v1/acl/tokens").status_code == 403


@pytest.mark.parametrize("deleter", ["old", "new"])
def test_a_token_can_be_replaced_by_its_successor_which_still_ends_with_the_owner(ada, bob, deleter):
    old = issue(ada, role="admin")
    new = issue(old, role="admin")

    assert {"old": old, "new": new}[deleter].delete(old.url).status_code == 204

    assert is_admin(new)
    ENDINGS["deleted"](bob)
    assert not is_admin(new)


def test_the_first_admin_token_and_what_it_made_depend_on_nobody(ada, bob, api):
    first = Token.objects.get(role="admin")
    made = issue(api, role="admin")

    ENDINGS["deleted"](bob)
    assert is_admin(api)
    bob.delete(f"/api/v1/tokens/{first.pk}/")
    assert is_admin(made)


def test_a_request_that_began_before_a_demotion_makes_no_token(ada, bob):
    actor = User.objects.get(username="ada").actor
    ENDINGS["demoted"](bob)

    with pytest.raises(Forbidden):
        save_token(Token(), actor=actor, policies=Policy.objects.all())


@pytest.mark.parametrize(("groups", "left"), [("dev", "viewer"), ("sales", "")])
def test_a_proxy_users_tokens_follow_their_groups(settings, groups, left):
    settings.PROXY_LOGIN_SECRET = PROXY_SECRET
    settings.PROXY_LOGIN_ROLES = [("sre", ("admin", "")), ("dev", ("viewer", ""))]

    def through_proxy(groups):
        headers = {"X-Trimtab-Proxy-Secret": PROXY_SECRET, "X-Forwarded-User": "pat", "X-Forwarded-Groups": groups}
        return APIClient(headers=headers)

    token = issue(through_proxy("sre"), role="admin")
    through_proxy(groups).get("/")

    assert now(token).role == left


@pytest.mark.parametrize("change", [{"role": "viewer", "is_active": "on"}, {"role": "admin"}])
def test_the_form_names_the_tokens_before_it_demotes_or_locks(ada, bob, change):
    token = issue(ada, role="admin", description="nightly")
    url = f"/users/{token.token.owner_id}/"

    def save(**more):
        return post_form(bob, url, {"username": "ada", **change, **more})

    asked = save()
    assert "(1): &quot;nightly&quot;" in asked.text
    issue(ada, role="admin", description="newer")
    asked = save(agreed=asked.context["form"].fields["agreed"].choices[0][0])
    assert ("(2): &quot;newer&quot;" in asked.text, is_admin(token)) == (True, True)

    assert save(agreed=asked.context["form"].fields["agreed"].choices[0][0]).status_code == 302
    assert not is_admin(token)


def test_the_question_before_deleting_a_user_names_their_tokens(ada, bob):
    token = issue(ada, role="admin", description="nightly").token
    issue(ada, service_identities=["web"])
    ada.post("/api/v1/join-tokens/", {})

    asked = bob.post("/users/", {"action": "Delete", "row": token.owner_id, "ask": ""}, format="multipart")

    assert f"(1): {token}. Join tokens that are revoked (1): join token" in " ".join(asked.json()["stakes"])


def test_the_question_before_deleting_a_policy_names_its_tokens(ada):
    ada.post("/api/v1/policies/", {"name": "web"})
    token = issue(ada, policies=["web"]).token

    assert ada.options("/api/v1/policies/web/?ask=delete").json()["stakes"] == [f"Tokens that carry it (1): {token}."]


def test_unlocking_brings_back_no_session_and_no_password_link(ada, bob):
    link = make_link(User.objects.get(username="ada"), actor=SYSTEM)
    assert Client().get(link).status_code == 200
    stale = User.objects.get(username="ada")

    ENDINGS["locked"](bob)
    save_user(stale, actor=SYSTEM)

    assert (is_admin(ada), Client().get(link).status_code) == (False, 403)
    assert is_admin(logged_in("ada"))


def test_a_new_password_ends_sessions_and_a_demotion_counts_in_them_at_once(ada, bob):
    ENDINGS["demoted"](bob)
    assert (is_admin(ada), ada.get("/api/v1/hosts/").status_code) == (False, 200)

    bob.patch("/api/v1/users/ada/", {"password": PASSWORD})
    assert ada.get("/api/v1/hosts/").status_code == 401


def test_a_new_user_of_an_old_name_inherits_nothing(ada, bob):
    token, link = issue(ada, role="admin"), make_link(User.objects.get(username="ada"), actor=SYSTEM)

    ENDINGS["deleted"](bob)
    make_user("ada")

    assert (is_admin(ada), is_admin(token), Client().get(link).status_code) == (False, False, 403)
    assert now(token).owner is None


def test_an_upgrade_finds_owners_through_tokens_and_renames_and_takes_no_right(ada, bob, api):
    make_user("gone")
    own, orphan = issue(ada, role="admin", description="a (12345678)"), issue(logged_in("gone"), role="admin")
    child = issue(own, role="admin")
    child.post("/api/v1/join-tokens/", {})
    for model in (Token, JoinToken):
        model.objects.update(owner=None, parent=None)
    delete_user(User.objects.get(username="gone"), actor=SYSTEM)
    bob.patch("/api/v1/users/ada/", {"username": "lovelace"})
    bob.patch("/api/v1/users/bob/", {"username": "gone"})
    make_user("ada")

    import_module("apps.agents.migrations.0005_find_owners").find_owners(apps, None)

    assert [now(each).owner_name for each in (own, child, orphan)] == ["lovelace", "lovelace", None]
    assert (now(child).parent, JoinToken.objects.get().owner_name) == (own.token, "lovelace")
    assert all(map(is_admin, (own, child, orphan, api)))


@pytest.mark.parametrize(
    ("path", "field", "names", "more"),
    [
        ("users", "username", ("zoe", "Zoe"), {"password": PASSWORD}),
        ("users", "username", ("émile", "Émile"), {"password": PASSWORD}),
        ("tenants", "name", ("acme", "ACME"), {}),
        ("policies", "name", ("web", "Web"), {}),
        ("environments", "name", ("prod", "Prod"), {}),
        ("alert-routes", "name", ("ops", "Ops"), {"recipients": ["ops@example.org"]}),
        ("consul/clusters", "name", ("dc", "DC"), {"url": "http://consul.invalid"}),
    ],
)
def test_a_name_that_differs_only_in_case_is_refused(api, path, field, names, more):
    first, second = (api.post(f"/api/v1/{path}/", {field: name, **more}) for name in names)

    assert (first.status_code, second.status_code) == (201, 400)
    assert "case" in second.text


def test_images_and_instances_cannot_differ_only_in_case(cloud, api):
    launch = {"image": cloud.image("Alpine").name, "vcpus": 1, "memory_mb": 512}
    assert api.post("/api/v1/instances/", {"name": "web", **launch}).status_code < 300

    assert "already has an instance named web" in api.post("/api/v1/instances/", {"name": "Web", **launch}).text
    with pytest.raises(ValidationError, match="The image Alpine exists"):
        admit(Image(name="alpine", format="raw"), 1, actor=SYSTEM)


def test_no_tenant_can_pass_for_the_default_one(api):
    assert api.post("/api/v1/tenants/", {"name": "Default"}).status_code == 400


def test_a_stored_pair_still_works_and_a_name_can_change_its_own_case(ada, api):
    twin = User(username="Ada", role="viewer")
    twin.set_password(PASSWORD)
    twin.save()
    Tenant.objects.bulk_create([Tenant(name="acme"), Tenant(name="Acme")])

    assert not is_admin(logged_in("Ada"))
    assert api.patch("/api/v1/users/Ada/", {"email": "ada@example.org"}).status_code == 200
    assert api.patch("/api/v1/tenants/Acme/", {"max_vcpus": 1}).status_code == 200
    assert api.patch("/api/v1/users/bob/", {"username": "Bob"}).status_code == 200
    with pytest.raises(ValidationError):
        Policy(name="Global-Management").full_clean()
