"""The server's half of `import-consul`. tests/system/test_import_consul.py has the real Consul."""

import base64
import uuid

import pytest

from apps.access.models import Policy, Token
from apps.consul_import.merging import Marks, decide
from apps.consul_import.models import Copy
from apps.core.changes import current_index
from apps.core.models import AuditEntry
from apps.kv.models import Key
from apps.services.external.models import ExternalNode
from tests.support.key_rows import hold_lock, make_key
from tests.support.rows import make_agent
from trimtab_agent.shared import consul_import as wire
from trimtab_agent.watch.consul.client import Unreadable
from trimtab_agent.watch.consul.export.acls import Acls, StoredToken, from_legacy
from trimtab_agent.watch.consul.export.rights import require_whole_view

POLICY, TOKEN, SECRET = (str(uuid.UUID(int=number)) for number in (10, 11, 12))


@pytest.fixture
def send(api):
    def send(kind, id, thing, seen="", version=None, **options):
        item = {"id": id, "thing": thing, "seen": seen, "version": version}
        body = {"kind": kind, "datacenter": "dc1", "items": [item], **options}
        answer = api.post("/api/v1/consul/copies/", body)
        assert answer.status_code == 200, answer.text
        return answer.json()["verdicts"][0]

    return send


def key(value):
    return {"Key": "k", "Value": base64.b64encode(value).decode()}


@pytest.mark.parametrize(
    ("consul", "trimtab", "last", "plain", "for_consul", "for_trimtab"),
    [
        ("a", "", "", "add", "add", "add"),
        ("a", "a", "", "same", "same", "same"),
        ("a", "b", "", "conflict", "change", "kept"),
        ("b", "a", "a", "change", "change", "change"),
        ("a", "b", "a", "kept", "change", "kept"),
        ("a", "", "a", "kept", "add", "kept"),
        ("b", "b", "a", "same", "same", "same"),
        ("b", "c", "a", "conflict", "change", "kept"),
        ("b", "", "a", "conflict", "add", "kept"),
        ("", "a", "a", "gone", "delete", "delete"),
        ("", "b", "a", "conflict", "delete", "kept"),
        ("", "", "a", "same", "same", "same"),
    ],
)
def test_only_the_side_that_changed_wins(consul, trimtab, last, plain, for_consul, for_trimtab):
    def action(prefer):
        return decide(Marks(consul, trimtab), Marks(last, last), prune=bool(prefer), prefer=prefer)[0]

    assert [action(prefer) for prefer in (None, "consul", "trimtab")] == [plain, for_consul, for_trimtab]


def test_a_change_that_was_kept_is_not_replaced_by_consuls_next(send):
    send("key", "k", key(b"first"))
    make_key("k", b"ours")

    assert send("key", "k", key(b"second"), prefer="trimtab")["action"] == "kept"
    assert send("key", "k", key(b"second"))["action"] == "kept"
    assert send("key", "k", key(b"third"))["action"] == "conflict"
    assert Key.objects.get().value == b"ours"


def test_a_replacement_is_of_what_the_plan_saw_and_never_of_a_held_lock(send):
    make_key("k", b"ours")
    seen = send("key", "k", key(b"theirs"), prefer="consul", plan=True)["seen"]
    make_key("k", b"ours again")

    assert send("key", "k", key(b"theirs"), seen, prefer="consul")["action"] == "conflict"
    hold_lock("k", "web-1")
    assert send("key", "k", key(b"theirs"), prefer="consul")["action"] == "refused"
    assert Key.objects.get().value == b"web-1"


def test_a_slow_import_does_not_undo_one_that_overtook_it(send, api):
    def version():
        return api.get("/api/v1/consul/copies/").json()["results"][0]["version"]

    assert send("key", "k", key(b"first"), version="")["action"] == "add"
    before = version()
    assert send("key", "k", key(b"third"), version=before)["action"] == "change"

    assert [send("key", "k", key(b"second"), version=each)["action"] for each in ("", before)] == ["refused"] * 2
    assert Key.objects.get().value == b"third"
    assert send("key", "k", key(b"fourth"), version=version())["action"] == "change"


def test_a_plan_refuses_what_an_import_would_and_leaves_no_trace(send):
    before = current_index(), AuditEntry.objects.count(), Token.objects.count()
    token = {"AccessorID": TOKEN, "SecretID": SECRET, "Policies": [{"ID": POLICY}]}

    assert send("token", TOKEN, token, plan=True)["action"] == "add"
    assert "32" in send("token", TOKEN, token | {"SecretID": "root"}, plan=True)["why"]
    assert send("key", "k", key(b"v"), plan=True)["action"] == "add"

    assert (current_index(), AuditEntry.objects.count(), Token.objects.count()) == before
    assert (Key.objects.exists(), Copy.objects.exists()) == (False, False)


def test_rights_that_depend_on_another_datacenters_name_are_refused(send):
    for scope, action in (["east"], "refused"), (["dc1"], "refused"), (["west"], "add"), (["east", "dc1"], "add"):
        policy = {"ID": POLICY, "Name": "p", "Datacenters": scope}
        assert send("policy", POLICY, policy, datacenter="east", plan=True)["action"] == action


def test_a_token_that_was_deleted_here_never_returns(send, api):
    token = {"AccessorID": TOKEN, "SecretID": SECRET}
    send("token", TOKEN, token)
    api.delete(f"/api/v1/tokens/{TOKEN}/")

    assert [send("token", TOKEN, token, prefer=prefer)["action"] for prefer in (None, "consul")] == ["kept", "refused"]
    assert Token.objects.get(pk=TOKEN).state == "deleted"


def test_pruning_spares_a_policy_that_a_token_of_trimtabs_carries(send, api):
    send("policy", POLICY, {"ID": POLICY, "Name": "denies", "Rules": 'key_prefix "" { policy = "deny" }'})
    api.post("/api/v1/tokens/", {"description": "ours", "policies": ["denies"]})

    assert all("ours" in send("policy", POLICY, None, prune=True, plan=plan)["why"] for plan in (True, False))
    assert Policy.objects.filter(pk=POLICY).exists()


def test_a_node_loses_what_consul_dropped_and_is_left_to_its_agent(send):
    def node(name, *services):
        listed = [{"ID": each, "Service": each} for each in services]
        return {"Node": {"Node": name, "Address": "192.0.2.1"}, "Services": listed}

    send("node", "rds", node("rds", "a", "b"))

    assert [send("node", "rds", node("rds", "b"))["action"] for _ in range(2)] == ["change", "same"]
    assert [each.service_id for each in ExternalNode.objects.get().services.all()] == ["b"]
    assert "Trimtab agent" in send("node", "web-1", node(make_agent("web-1").host.name))["why"]


def test_what_only_a_newer_consul_answers_is_taken(send):
    """Modelled on Consul's source, since none after 1.7.3 can be installed."""
    scope = {"Namespace": "default", "Partition": "default", "CreateIndex": 7, "ModifyIndex": 7}
    templates = [
        {"TemplateID": POLICY, "TemplateName": "builtin/service", "TemplateVariables": {"name": "web"}},
        {"TemplateName": "builtin/dns", "TemplateVariables": {}},
    ]
    token = {"AccessorID": TOKEN, "SecretID": SECRET, "TemplatedPolicies": templates, **scope}
    token |= {"NodeIdentities": [{"NodeName": "web-1", "Datacenter": "dc1"}]}
    token |= {"ExpirationTime": "2099-01-01T00:00:00.123456789+02:00"}
    service = {"ID": "pg", "Service": "db", "Tags": [], "Meta": None, "Port": 5432, "PeerName": "", "SocketPath": ""}
    service |= {"Proxy": {"Mode": "", "MeshGateway": {}, "Expose": {}}, "Connect": {}, "Locality": None, **scope}
    check = {"Node": "rds", "CheckID": "up", "Name": "up", "Status": "passing", "ServiceID": "pg", "Type": ""}
    check |= {"Interval": "", "Timeout": "", "ExposedPort": 0, "Definition": {}, "ServiceTags": [], **scope}
    node = {"Node": {"Node": "rds", "Address": "192.0.2.1", **scope}, "Services": [service], "Checks": [check]}

    for kind, id, thing in ("token", TOKEN, token), ("node", "rds", node):
        verdicts = [send(kind, id, thing) for _ in range(2)]
        assert [each["action"] for each in verdicts] == ["add", "same"], verdicts
    assert Token.objects.get(pk=TOKEN).templated_policies == ["builtin/service=web", "builtin/dns"]


def test_global_management_sees_everything_however_its_consul_words_it():
    rules = 'partition_prefix "" { namespace_prefix "" { key_prefix "" { policy = "write" } } }\nnewer = "write"'
    management = wire.Policy(id=wire.BUILT_IN_POLICIES[0], name="global-management", rules=rules)
    own = StoredToken(id=TOKEN, policies=(wire.Link(id=management.id),))
    acls = Acls([management], [], [own], 0)

    require_whole_view(own, acls, "dc1")
    with pytest.raises(Unreadable, match="may not read every key"):
        require_whole_view(StoredToken(id=TOKEN), acls, "dc1")


def test_an_imported_management_token_has_no_right_in_trimtabs_own_api(send, client):
    token = {"AccessorID": TOKEN, "SecretID": SECRET, "Policies": [{"ID": wire.BUILT_IN_POLICIES[0]}], "Role": "admin"}
    assert send("token", TOKEN, token)["action"] == "add"

    for route in ("consul/copies", "keys", "tokens", "users"):
        assert client.get(f"/api/v1/{route}/", headers={"Authorization": f"Bearer {SECRET}"}).status_code == 403


def test_legacy_rules_are_prefixes_and_gain_nothing():
    rules = '{"key": {"a\\"/": {"policy": "read"}}, "key_prefix": {"": {"policy": "write"}}, "acl": "write"}'
    assert from_legacy(rules) == 'key_prefix "a\\"/" { policy = "read" }\n'
