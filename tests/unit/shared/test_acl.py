import pytest

from trimtab_agent.shared.acl import Rights, Rule, idle_rules, parse_policy
from trimtab_agent.shared.tree import BadInput


def rights(*rules):
    return Rights(parse_policy("\n".join(f'{kind} "{name}" {{ policy = "{level}" }}' for kind, name, level in rules)))


def test_the_default_is_deny_and_write_includes_read():
    granted = rights(("service", "web", "write"), ("node", "db", "read"))

    assert (granted.may_write("service", "web"), granted.may_read("service", "web")) == (True, True)
    assert (granted.may_write("node", "db"), granted.may_read("node", "db")) == (False, True)
    assert not any(granted.may_read(*each) for each in [("service", "web2"), ("node", "web"), ("acl", "")])


def test_an_exact_name_beats_a_prefix_and_a_long_prefix_a_short_one():
    granted = rights(
        ("service_prefix", "", "write"),
        ("service_prefix", "db", "deny"),
        ("service_prefix", "db-test", "write"),
        ("service", "db-main", "write"),
    )

    allowed = [name for name in ("web", "db", "db-x", "db-test1", "db-main") if granted.may_write("service", name)]
    assert allowed == ["web", "db-test1", "db-main"]


@pytest.mark.parametrize("order", [("deny", "write"), ("write", "deny")])
def test_deny_beats_write_in_either_order(order):
    assert not rights(*(("service", "web", level) for level in order)).may_read("service", "web")


def test_another_case_does_not_slip_past_a_deny():
    assert not rights(("service_prefix", "", "write"), ("service", "web", "deny")).may_write("service", "WEB")


def test_keys_match_in_their_own_case_and_sessions_in_any():
    granted = rights(("key_prefix", "App/", "write"), ("key_prefix", "app/", "list"), ("session", "Web", "write"))

    assert [key for key in ("App/a", "app/a", "APP/a") if granted.may_write("key", key)] == ["App/a"]
    assert [key for key in ("App/a", "app/a", "APP/a") if granted.may_read("key", key)] == ["App/a", "app/a"]
    assert granted.may_write("session", "web")


def test_a_whole_tree_is_open_only_if_no_rule_inside_it_is_narrower():
    granted = rights(
        ("key_prefix", "a/", "write"),
        ("key", "a/b/fixed", "read"),
        ("key_prefix", "a/c/", "deny"),
        ("key", "z", "write"),
    )
    trees = ("", "a/", "a/b/", "a/c/", "a/d/", "y", "z")

    assert [tree for tree in trees if granted.may_write_all("key", tree)] == ["a/d/"]
    assert [tree for tree in trees if granted.may_read_all("key", tree)] == ["a/b/", "a/d/"]
    assert [tree for tree in trees if not granted.may_read_some("key", tree)] == ["a/c/", "y"]


def test_what_trimtab_lacks_loads_grants_nothing_and_is_named():
    text = """
    service_prefix "" { policy = "Read" intentions = "write" }
    identity "web" { policy = "write" }
    event_prefix "" { policy = "write" }
    query "db" { policy = "read" }
    key "guarded" { policy = "write" sentinel { code = "main = false" enforcementlevel = "hard-mandatory" } }
    acl = "" keyring = "write" operator = "read" mesh = "write" peering = "deny"
    namespace "default" { acl = "write" key_prefix "" { policy = "write" } }
    partition_prefix "" { namespace_prefix "" { policy = "write" node_prefix "" { policy = "write" } } }
    """

    assert parse_policy(text) == [Rule("service", "", True, "read"), Rule("key", "guarded", False, "read")]
    assert [rule.written for rule in idle_rules(text)] == [
        *('intentions = "write" in service_prefix ""', 'policy = "write" in key "guarded"'),
        *('event_prefix ""', 'query "db"', 'identity "web"'),
        *('keyring = "write"', 'operator = "read"', 'mesh = "write"', 'peering = "deny"'),
        *('namespace "default"', 'partition_prefix ""'),
    ]


def test_an_unknown_word_loads_grants_nothing_and_is_named_without_its_value():
    text = 'agent_agent "a" { policy = "write" } node "n" { policy = "read" intentions = "read" } token = "s3cret"'

    assert parse_policy(text) == [Rule("node", "n", False, "read")]
    assert [rule.written for rule in idle_rules(text)] == ['"intentions" in node "n"', '"agent_agent"', '"token"']


@pytest.mark.parametrize(
    ("scope", "counts"),
    [
        ('namespace "default" { policy = "write" RULES }', True),
        ('namespace_prefix "" { RULES }', True),
        ('partition_prefix "def" { namespace "default" { RULES } }', True),
        ('namespace "def" { RULES }', False),
        ('partition "default" { namespace_prefix "team" { RULES } }', False),
        ('partition "team" { namespace "default" { RULES } }', False),
    ],
)
def test_in_the_default_namespace_a_deny_counts_and_a_grant_does_not(scope, counts):
    inside = 'acl = "write" key_prefix "secret/" { policy = "deny" }'
    granted = Rights(parse_policy('key_prefix "" { policy = "read" } ' + scope.replace("RULES", inside)))

    assert (granted.may_read("key", "open"), granted.may_read("acl")) == (True, False)
    assert granted.may_read("key", "secret/a") != counts


def test_json_and_hcl_say_the_same():
    hcl = '\ufeffacl = "read"\r\nagent_prefix "" { policy = "write" }\r\nservice "a_b" { policy = "deny" }'
    json = '{"acl": "read", "agent_prefix": {"": {"policy": "write"}}, "service": [{"a_b": [{"policy": "deny"}]}]}'

    assert parse_policy(hcl) == parse_policy(json)
    assert len(parse_policy(json)) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('service "x" {\n policy = "maybe"\n}', 'line 2: service.x.policy must be "read", "write" or "deny"'),
        ('service "x" {}', 'line 1: service.x.policy must be "read"'),
        (
            '\nservce "x" { policy = "Deny" }',
            'line 2: "servce" is an unknown word, so its deny would shut nothing; did you mean "service"?',
        ),
        ('{"keys": [{"x": {"policy": "deny"}}]}', '"keys" is an unknown word'),
        ('namespace "default" { ky "x" { policy = "deny" } }', 'line 1: "ky" is an unknown word'),
        ('key_prefix "" { policy = "" }', 'line 1: key_prefix..policy must be "read", "list", "write" or "deny"'),
        ('session "x" { policy = "list" }', 'line 1: session.x.policy must be "read", "write" or "deny"'),
        ('event "x" { policy = "all" }', "line 1: event.x.policy must be"),
        ('\noperator = "list"', "line 2: operator must be"),
        ('node "x" { policy = "read" polcy = "deny" }', 'line 1: "polcy" in node "x" is an unknown word'),
        ('service = "write"', "line 1: service must be an object"),
        ('acl = "read"\nacl = "write"', "line 2: acl is given twice"),
    ],
)
def test_a_bad_policy_is_refused_with_its_line(text, message):
    with pytest.raises(BadInput) as raised:
        parse_policy(text)
    assert str(raised.value).startswith(message)
