import pytest

from trimtab_agent.shared.sessions import SessionError, Terms, parse_terms
from trimtab_agent.shared.tree import BadInput


@pytest.mark.parametrize(
    ("body", "terms"),
    [
        (b"", Terms()),
        (  # Patroni
            b'{"name": "db-1", "checks": [], "lockdelay": "0.001s", "behavior": "delete", "ttl": "15.0s"}',
            Terms("db-1", lock_delay=10**6, behavior="delete", ttl="15.0s", node_checks=()),
        ),
        (  # Ansible
            b'{"LockDelay": 5, "Node": null, "Checks": null, "Behavior": "release"}',
            Terms(lock_delay=5 * 10**9, node_checks=()),
        ),
        (b'{"Checks": [], "NodeChecks": ["disk"]}', Terms(node_checks=("disk",))),
        (b'{"Checks": ["serfHealth"], "NodeChecks": []}', Terms(checks=("serfHealth",), node_checks=())),
        (b'{"ServiceChecks": [{"ID": "web", "Namespace": ""}]}', Terms(service_checks=("web",))),
    ],
)
def test_what_clients_send(body, terms):
    assert parse_terms(body) == terms


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (b'{"TTL": "9s"}', SessionError, "^Invalid Session TTL '9000000000'"),
        (b'{"TTL": "25h"}', SessionError, "^Invalid Session TTL"),
        (b'{"TTL": "10"}', SessionError, '^Session TTL "10" invalid'),
        (b'{"Behavior": "keep"}', BadInput, "^Invalid Behavior setting"),
        (b'{"LockDelay": -1}', BadInput, "^LockDelay must be"),
        (b'{"LockDelay": true}', BadInput, "^LockDelay must be"),
        (b'{"Checks": "disk"}', BadInput, "^Checks must be a list"),
        (b'{"Check": ["disk"]}', BadInput, "Checks"),
        (b'{"Namespace": "team"}', BadInput, "not supported"),
    ],
)
def test_a_mistake_is_named(body, kind, words):
    with pytest.raises(kind, match=words):
        parse_terms(body)
