"""No lost update and no unrecorded one, for each editable route of the URL table and each of its fields."""

import json
import re
from dataclasses import dataclass

import pytest
from django.forms import PasswordInput
from django.utils import timezone
from rest_framework.test import APIClient

from apps.access.models import Token, User
from apps.agents.models import Environment, Host
from apps.alerts.actions import save_route
from apps.consul.models import Cluster
from apps.core import changes
from apps.core.actor import SYSTEM
from apps.core.models import AuditEntry
from apps.core.pages.tickets import RETYPE
from apps.core.rest import versions
from apps.environments.models import Rollout, Secret, Setup
from apps.findings.models import Finding
from apps.hypervisors.models import Instance
from apps.puppet.models import ClassSet
from tests.support import edits
from tests.support.edits import API_EDITS, CREATE_FORMS, EDIT_FORMS, FIXED, LATER, MARKER, VIEWS, Tab, kind_of
from tests.support.route_rules import BODIES
from tests.support.rows import make_token
from tests.support.specimens import SPARE_ENVIRONMENT, keys_for, specimens_in, undone
from tests.support.url_table import CALLS, starred

pytestmark = pytest.mark.one_stack  # but for those that turn on how a value is stored or locked


@pytest.fixture
def specimens(monkeypatch, settings, tmp_path):
    settings.PROXY_LOGIN_SECRET = "x" * 32  # so that a user's form has all its fields
    made = specimens_in(tmp_path, monkeypatch, settings)
    save_route(made["alert-routes"], actor=SYSTEM, webhook_url="https://hooks.invalid/first")
    ClassSet.objects.update(classes={"ntp": {}})
    Setup.objects.create(environment=Environment.objects.get(name=SPARE_ENVIRONMENT), open_to_claims=True)
    return made


@pytest.fixture
def table(specimens):
    return edits.edits()


def path_of(template, specimens):
    return template.format(**keys_for(template, specimens))


def api_path_of(kind, specimens):
    templates = [path for method, path in CALLS if method == "GET" and path.startswith("/api/v1/")]
    return path_of(min((each for each in templates if kind_of(each) == kind), key=_is_detail_first), specimens)


def _is_detail_first(template):
    return not template.endswith("}/"), len(template)


def to_the_second(value):
    return re.sub(r"(:\d\d)\.\d+Z$", r"\1Z", value) if isinstance(value, str) else value


@dataclass
class Watch:
    """What the API showed, and how long the audit log was, before a change."""

    before: dict
    last_entry: int

    @classmethod
    def of(cls, api, path):
        return cls(api.get(path).json(), AuditEntry.objects.first().pk)

    def check_entry(self, name, to, actor):
        entries = AuditEntry.objects.filter(pk__gt=self.last_entry)
        details = [each.detail for each in entries if each.actor == actor]
        field = to.field or name
        (logged,) = [detail.get(field) or detail[name] for detail in details if {field, name} & detail.keys()]
        assert MARKER not in json.dumps([each.detail for each in entries])
        if to.logged:
            assert logged == to.logged, name
        else:
            assert to_the_second(logged["from"]) == to_the_second(self.before[field]), name
            assert logged["to"] == to.value != logged["from"], name


def test_every_form_that_posts_is_an_edit_page_or_edits_no_row():
    assert {starred(path) for path in edits.OTHER_FORMS} == {
        *("/login/", "/logout/", "/password/", "/password/reset/", "/password/set/"),
        *("/instances/new/", "/rollouts/*/promote/", "/tokens/*/delete/", "/consul/clusters/*/test/"),
        "/hosts/*/maintenance/",  # it has a mark of its own: see test_maintenance.py
        *("/keys/new/", "/keys/*/edit/"),  # they go by the key's index: see test_key_pages.py
        "/environments/*/secret/",  # its row depends on what is typed: see the next test
    }


def test_the_form_for_a_secret_does_not_replace_a_value_that_was_set_meanwhile(api, console, specimens, clock):
    tab = Tab(console, "/environments/prod/secret/?key=DB_PASSWORD")
    clock.advance(1)
    api.put("/api/v1/environments/prod/secrets/DB_PASSWORD/", {"value": "theirs"})

    returned = tab.send(value=MARKER)

    assert Secret.objects.get(is_current=True).value == "theirs"
    assert "enter yours again" in returned.response.text
    assert returned.send(value=MARKER).status == 302
    assert Secret.objects.get(is_current=True).value == MARKER


def test_each_kind_in_the_table_of_edits_has_a_form_and_a_route(table):
    assert {kind_of(path) for path in EDIT_FORMS} == table.keys() - {"secrets", "keys"}
    assert {kind_of(path) for _, path in API_EDITS} == table.keys() - {"findings"}


@pytest.mark.both_stacks
def test_each_field_of_the_api_moves_the_etag_and_is_audited_with_both_values(api, specimens, table):
    actor = Token.objects.get(role="admin").actor.name
    for method, template in API_EDITS:
        path, send = path_of(template, specimens), getattr(api, method.lower())
        for name in edits.writable_fields(template):
            print(path, name)
            to = table[kind_of(template)][name]
            body = {name: to.value, **to.along}
            with undone():
                watch, old = Watch.of(api, path), api.get(path)["ETag"]
                answer = send(path, body, headers={"If-Match": old})
                assert answer.status_code == (400 if to is FIXED else 200), answer.text
                if to is FIXED:
                    continue
                watch.check_entry(name, to, actor)
                renamed = path.replace(watch.before.get(name) or "?", "renamed") if to.value == "renamed" else path
                assert api.get(renamed)["ETag"] == answer["ETag"] != old
                assert send(renamed, body, headers={"If-Match": old}).status_code == 412
                if ("DELETE", template) in CALLS:
                    assert api.delete(renamed, headers={"If-Match": old}).status_code == 412
                assert api.get(renamed)["ETag"] == answer["ETag"]


def test_each_field_of_a_form_is_audited_and_makes_older_tabs_stale(api, console, specimens, table):
    for template in EDIT_FORMS:
        kind, path = kind_of(template), path_of(template, specimens)
        tab = Tab(console, path)
        for name in tab.fields:
            print(path, name)
            to = table[kind][name]
            if to is FIXED:
                continue
            with undone():
                watch = Watch.of(api, api_path_of(kind, specimens))
                saved = tab.send(**{name: to.value}, **to.along)
                assert saved.status in (200, 302), saved.response.context["form"].errors
                watch.check_entry(name, to, "admin")
                entries = AuditEntry.objects.count()
                stale = tab.send()
                if stale.status == 404 and to.value == "renamed":  # its address had the old name
                    continue
                assert (stale.status, AuditEntry.objects.count()) == (409, entries)
                assert stale.response.context["conflict"]
                assert MARKER not in str(stale.response.context["conflict"])
                if kind != "findings":  # its form proposes a time, and does not show the stored one
                    fresh = Tab(console, path)  # so saving the conflict as it stands undoes nothing
                    assert stale.inputs == fresh.inputs


def test_a_conflict_shows_the_difference_keeps_what_was_typed_and_then_undoes_nothing(api, console):
    user = User.objects.create(username="bob", role="admin", password="!")
    tab = Tab(console, f"/users/{user.pk}/")
    api.patch("/api/v1/users/bob/", {"role": "viewer", "password": MARKER})

    conflict = tab.send(email="bob@example.org")

    assert "<td>Role</td><td>admin</td><td>viewer</td>" in conflict.response.text
    assert "<td>Password</td><td>Not shown</td><td>Set anew</td>" in conflict.response.text
    assert User.objects.get(pk=user.pk).email == ""
    assert conflict.send().status == 302
    assert User.objects.values_list("role", "email").get(pk=user.pk) == ("viewer", "bob@example.org")


def test_a_form_with_an_error_is_still_stale_afterwards(api, console):
    user = User.objects.create(username="bob", role="admin", password="!")
    returned = Tab(console, f"/users/{user.pk}/").send(email="not an address")
    api.patch("/api/v1/users/bob/", {"role": "viewer"})

    assert (returned.status, returned.send(email="").status) == (400, 409)


def test_a_form_from_before_a_change_of_the_secret_key_is_stale(console):
    user = User.objects.create(username="bob", password="!")
    assert Tab(console, f"/users/{user.pk}/").send(version="unreadable", role="admin").status == 409


def test_a_form_with_no_version_changes_no_row(console):
    """Release 1's forms have none, and a tab can outlast the upgrade."""
    user = User.objects.create(username="bob", role="viewer", password="!")
    path = f"/users/{user.pk}/"

    refused = Tab(console, path, console.post(path, {"username": "bob", "role": "admin", "is_active": "on"}))

    assert (refused.status, User.objects.get(pk=user.pk).role) == (409, "viewer")
    assert (refused.send().status, User.objects.get(pk=user.pk).role) == (302, "admin")


def test_a_version_ignores_what_no_person_edits(api, console, specimens):
    paths = [path_of(template, specimens) for _, template in API_EDITS]
    before = [api.get(path)["ETag"] for path in paths]
    mute = Tab(console, f"/findings/{specimens['findings'].pk}/mute/")

    now = timezone.now()
    User.objects.update(last_login=now)
    Token.objects.update(last_used_at=now)
    Host.objects.update(address="192.0.2.1")
    Cluster.objects.update(polled_at=now, problem="No answer.")
    Finding.objects.update(severity="critical", opened_at=now)
    assert api.post("/api/v1/environments/prod/pause/", {}).status_code == 200

    assert [api.get(path)["ETag"] for path in paths] == before
    assert mute.send(until=LATER).status == 302


def test_writing_a_secret_again_does_not_bring_its_version_back(api, specimens, table):
    """Or whoever may write it could try guesses until an old ETag returned."""
    tried = []
    for method, template in API_EDITS:
        path, send = path_of(template, specimens), getattr(api, method.lower())
        for name in edits.writable_fields(template):
            if (to := table[kind_of(template)][name]).logged == "set":
                guesses = (to.value, to.value[:-1] + "B", to.value)
                tried.append(len({send(path, {name: guess, **to.along})["ETag"] for guess in guesses}))
    assert set(tried) == {3}


@pytest.mark.both_stacks
def test_if_match_is_checked_under_the_write_lock(api, monkeypatch):
    locked, check = [], versions._require_match
    monkeypatch.setattr(
        versions, "_require_match", lambda *args: (locked.append(changes._write.get(None)), check(*args))
    )
    etag = api.post("/api/v1/policies/", {"name": "web"})["ETag"]

    assert api.delete("/api/v1/policies/web/", headers={"If-Match": etag}).status_code == 204
    assert [write is not None for write in locked] == [True]


@pytest.mark.parametrize(
    ("header", "status"), [("*", 200), ("W/{}", 200), ('"other", {}', 200), ('"other"', 412), ("bare", 412), ("", 412)]
)
def test_the_forms_of_if_match(api, header, status):
    etag = api.post("/api/v1/policies/", {"name": "web"})["ETag"]
    answer = api.patch("/api/v1/policies/web/", {"description": "new"}, headers={"If-Match": header.format(etag)})
    assert answer.status_code == status


def test_no_delete_ignores_if_match(api, specimens):
    paths = [path_of(path, specimens) for method, path in CALLS if method == "DELETE" and path.startswith("/api/")]
    assert [path for path in paths if api.delete(path, headers={"If-Match": '"old"'}).status_code != 412] == []


@pytest.mark.both_stacks
def test_patch_merges_objects_and_null_removes_a_key(api, specimens):
    path = "/api/v1/environments/spare/"
    api.patch(path, {"variables": {"a": 1, "b": [1, 2], "db": {"host": "x", "port": 1}}})

    answer = api.patch(path, {"variables": {"a": None, "b": [3], "db": {"port": 2}}})

    assert answer.json()["variables"] == {"b": [3], "db": {"host": "x", "port": 2}}
    assert AuditEntry.objects.first().detail == {"variables": {"changed": ["b", "db"], "removed": ["a"]}}
    for kind, name in (("hosts", "labels"), ("classes", "parameters")):
        path = api_path_of(kind, specimens)
        api.patch(path, {name: {"a": "1", "b": "2"}})
        assert api.patch(path, {name: {"a": None, "c": "3"}}).json()[name] == {"b": "2", "c": "3"}


def test_patch_replaces_the_selector_of_a_rule_or_silence(api, specimens):
    for path in (api_path_of(kind, specimens) for kind in ("rules", "silences")):
        selectors = [{"a": "1"}, {"b": "2"}, {}]
        assert [api.patch(path, {"labels": each}).json()["labels"] for each in selectors] == selectors


NEW_ROWS = {
    "/openstack/boot-credentials/new/": BODIES["POST /api/v1/openstack/boot-credentials/"],
    "/tenants/new/": {"name": "new"},
    "/users/new/": {"username": "new", "password": MARKER},
    "/policies/new/": {"name": "new"},
    "/acl-roles/new/": {"name": "new"},
    "/tokens/new/": {},
    "/join-tokens/new/": {},
    "/silences/new/": {"host": "web-*"},
    "/alert-routes/new/": {"name": "new", "webhook_url": "https://hooks.invalid/"},
    "/new-environment/": {"name": "new"},
    "/rules/new/": {"environment": SPARE_ENVIRONMENT, "name": "db-*"},
    "/consul/new/": {"name": "new", "url": "http://consul.invalid"},
    "/openstack/new/": BODIES["POST /api/v1/openstack/clouds/"],
    "/puppet/classes/new/": {"host": "new", "classes": "ntp"},
}


@pytest.mark.both_stacks
def test_a_double_click_on_any_create_form_makes_one_row_and_one_entry(console, specimens):
    for template in CREATE_FORMS:
        tab, rows = Tab(console, path_of(template, specimens)), VIEWS[template].queryset.model.objects
        count, entries = rows.count(), AuditEntry.objects.count()
        first = tab.send(**NEW_ROWS[template])
        logged = AuditEntry.objects.count()
        second = tab.send(**NEW_ROWS[template])

        assert (first.status < 400, second.status, rows.count()) == (True, 302, count + 1), template
        assert entries < logged == AuditEntry.objects.count()
        assert AuditEntry.objects.first().actor == "admin"


def test_a_form_sent_again_with_other_values_or_opened_anew_makes_another_row(console):
    tab, count = Tab(console, "/tokens/new/"), Token.objects.count()
    tab.send(description="one")
    tab.send(description="two")
    Tab(console, "/tokens/new/").send(description="two")
    assert Token.objects.count() == count + 3


def test_a_secret_typed_in_a_form_that_comes_back_is_kept_or_asked_for_again(console, specimens, table):
    asked = set()
    for template in (*CREATE_FORMS, *EDIT_FORMS):
        tab = Tab(console, path_of(template, specimens))
        secret = [name for name, field in tab.fields.items() if isinstance(field.widget, PasswordInput)]
        for name in secret:
            editable = [each for each, field in tab.fields.items() if not field.disabled]
            other = next(each for each in ("name", "username", "application_credential_id") if each in editable)
            to = next(fields[name] for fields in table.values() if name in fields)
            value = to.value
            with undone():
                returned = tab.send(**NEW_ROWS.get(template, {}) | to.along | {name: value, other: ""})
                assert RETYPE in returned.response.text
                assert value not in returned.response.text
                without = returned.send(**{other: "new"})
                assert (without.status, without.response.context["form"].errors[name]) == (400, [RETYPE])
                assert without.send(**{name: value}).status in (200, 302)
            asked.add(name)
    assert asked >= {"password", "token", "webhook_secret", "routing_key"}


def test_enter_in_the_launch_form_is_a_dry_run(console, cloud):
    cloud.add("kvm-1")
    assert Tab(console, "/instances/new/").buttons == ["dry_run", None]  # Enter presses the first


def test_the_launch_form_launches_once_and_works_again_after_going_back(console, cloud):
    cloud.add("kvm-1")
    opened = Tab(console, "/instances/new/")
    tab = opened.send(name="one", dry_run="")

    assert [tab.send().status, tab.send().status, Instance.objects.count()] == [302, 302, 1]
    assert tab.send(name="two").status == 302
    reloaded = opened.send(name="one", dry_run="")
    assert reloaded.data["key"] != tab.data["key"]
    assert reloaded.send(name="three").status == 302
    assert sorted(Instance.objects.values_list("name", flat=True)) == ["one", "three", "two"]


def test_a_deploy_token_that_cannot_read_variables_still_patches_only_one(api):
    path = "/api/v1/environments/prod/"
    api.post("/api/v1/environments/", {"name": "prod", "variables": {"password": MARKER, "old": 1, "port": 1}})
    deployer = APIClient(headers={"Authorization": f"Bearer {make_token(deploys=['prod']).secret}"})

    answer = deployer.patch(path, {"variables": {"port": 2, "old": None}})

    assert (answer.status_code, MARKER in answer.text) == (200, False)
    assert api.get(path).json()["variables"] == {"password": MARKER, "port": 2}


@pytest.mark.both_stacks
def test_a_variable_that_changes_only_its_type_is_saved_and_rolled_out(api, console, site):
    path = f"/api/v1/environments/{site.push('a').environment}/"
    api.patch(path, {"variables": {"debug": 1}})

    answer = api.patch(path, {"variables": {"debug": True}})

    assert answer.json()["variables"]["debug"] is True
    assert Rollout.objects.first().variables["debug"] is True
    assert console.get(Rollout.objects.first().get_absolute_url()).context["variables"] == ["debug"]


def test_the_schema_has_if_match_and_412_on_each_route_that_edits(client):
    paths = client.get("/api/v1/schema/").json()["paths"]
    edits_and_deletions = {
        (method.upper(), starred(path)): operation
        for path, operations in paths.items()
        for method, operation in operations.items()
        if method in ("put", "patch", "delete")
    }
    conditional = {
        call
        for call, operation in edits_and_deletions.items()
        if "412" in operation["responses"] and "If-Match" in [each["name"] for each in operation["parameters"]]
    }

    editable = {starred(path) for _, path in API_EDITS}
    assert conditional >= {(method, path) for method, path in edits_and_deletions if path in editable}
    assert ("DELETE", "/api/v1/rulings/*/") in edits_and_deletions.keys() - conditional
    assert "ETag" in paths["/api/v1/users/{username}/"]["get"]["responses"]["200"]["headers"]
