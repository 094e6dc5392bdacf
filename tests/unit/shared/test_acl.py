import pytest

from trimtab_agent.shared.acl import Rights, parse_policy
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
        ('\nservce "x" { policy = "read" }', 'line 2: unknown field "servce"'),
        ('key_prefix "" { policy = "read" }', "line 1: key_prefix is not supported by Trimtab"),
        ('service = "write"', "line 1: service must be an object"),
        ('acl = "read"\nacl = "write"', "line 2: acl is given twice"),
    ],
)
def test_a_bad_policy_is_refused_with_its_line(text, message):
    with pytest.raises(BadInput) as raised:
        parse_policy(text)
    assert str(raised.value).startswith(message)
