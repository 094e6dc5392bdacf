"""A prepared query must give what the ORM gives."""

import pytest
from django.db import DatabaseError
from django.forms import model_to_dict
from django.utils import timezone

from apps.access.lookup import find_token
from apps.agents.models import Agent, Host
from apps.core import prepared
from apps.core.prepared import Prepared, store
from tests.support.rows import make_agent, make_agents, make_token, writing_to


def test_it_gives_the_rows_of_each_call_with_their_relations(django_assert_num_queries):
    agents = make_agents(2)
    Host.objects.update(labels={"tier": "front"})
    query = Prepared(lambda key, run: Agent.objects.select_related("host").filter(kind="trimtab", pk=key, run=run))

    for expected in Agent.objects.select_related("host"):
        with django_assert_num_queries(1):
            found = query.first(expected.pk, 1)
            assert (found.pk, found.last_seen, found.host.labels) == (
                expected.pk,
                expected.last_seen,
                {"tier": "front"},
            )
    assert query.first(agents[0].pk, 2) is None


@pytest.mark.parametrize("count", [0, 1, 3, 4, 5, 9])
def test_a_collection_of_any_size_finds_each_row_once(count, monkeypatch):
    monkeypatch.setattr(prepared, "MOST_KEYS", 4)
    keys = [agent.pk for agent in make_agents(10)][:count]
    query = Prepared(lambda keys, run: Agent.objects.filter(pk__in=keys, run=run).values_list("pk", flat=True))

    assert sorted(query(keys + keys, 1)) == sorted(keys)


def test_a_key_is_never_read_as_sql():
    make_agent("web-1")
    named = Prepared(lambda name: Host.objects.filter(name=name))

    assert [len(named(name)) for name in ("web-1", "' OR ''='", "%s", "web%")] == [1, 0, 0, 0]


def test_a_token_comes_with_its_own_policies(django_assert_num_queries):
    tokens = [make_token(writing_to(name)) for name in ("web", "db")]
    for token in tokens:
        expected, found = token.rules(), find_token(token.digest)
        with django_assert_num_queries(0):
            assert found.rules() == expected


def test_store_writes_the_named_fields_or_all_and_never_loses_a_write_in_silence():
    host, other = (agent.host for agent in make_agents(2))
    host.labels, host.retired_at, host.address = {"a": "b"}, timezone.now(), "192.0.2.7"

    store(host, "labels", "retired_at")
    assert Host.objects.filter(labels={"a": "b"}, retired_at=host.retired_at, address=other.address).get() == host
    store(host)
    assert model_to_dict(Host.objects.get(address="192.0.2.7")) == model_to_dict(host)
    Host.objects.filter(pk=host.pk).delete()
    with pytest.raises(DatabaseError, match="has gone"):
        store(host, "labels")
