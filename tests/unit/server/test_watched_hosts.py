"""One machine is one host, whichever agents report on it."""

import pytest

from apps.agents import enrolment, watched
from apps.agents.enrolment import TurnedAway
from apps.agents.failure_detector import watch_agents
from apps.agents.models import Agent, Environment, Host
from apps.findings.models import Finding
from apps.services.anti_entropy import follow_changes
from apps.services.models import CatalogNode
from tests.support.rows import join_request, make_agent

CONSUL, PUPPET = Agent.Kind.CONSUL, Agent.Kind.PUPPET


def agents(api):
    return sorted((each["host"], each["kind"]) for each in api.get("/api/v1/agents/").json()["results"])


def set_aliases(api, host, *names):
    return api.patch(f"/api/v1/hosts/{host}/", {"aliases": list(names)})


def test_agents_of_three_kinds_join_on_the_name_in_any_case(api):
    make_agent("web-1")
    assert watched.attach(CONSUL, "WEB-1") == watched.attach(CONSUL, "web-1")
    watched.attach(PUPPET, "web-1")

    assert agents(api) == [("web-1", "consul"), ("web-1", "puppet"), ("web-1", "trimtab")]


def test_an_alias_merges_a_watched_host_and_removing_it_parts_them_again(api):
    make_agent("web-1")
    agent = watched.attach(PUPPET, "web-1.example.org")

    assert set_aliases(api, "web-1", "web-1.example.org").json()["aliases"] == ["web-1.example.org"]
    assert agents(api) == [("web-1", "puppet"), ("web-1", "trimtab")]
    assert (api.get("/api/v1/hosts/").json()["count"], watched.attach(PUPPET, "web-1.example.org")) == (1, agent)

    assert set_aliases(api, "web-1").json()["aliases"] == []
    assert agents(api) == [("web-1", "trimtab"), ("web-1.example.org", "puppet")]


@pytest.mark.parametrize(
    ("alias", "problem"),
    [
        ("WEB-1", "own name"),
        ("web-2", "has a Trimtab agent"),
        ("taken", "already an alias of web-2"),
        ("labelled", "pin or labels"),
        ("a b", "A name is"),
    ],
)
def test_an_alias_that_would_lose_something_is_refused_whole(api, alias, problem):
    make_agent("web-1"), make_agent("web-2"), set_aliases(api, "web-2", "taken")
    Host.objects.filter(pk=watched.attach(CONSUL, "labelled").host_id).update(labels={"tier": "db"})

    assert problem in set_aliases(api, "web-1", "fine", alias).json()["aliases"][0]
    assert api.get("/api/v1/hosts/web-1/").json()["aliases"] == []


def test_only_an_admin_sets_an_alias(api_as):
    make_agent("web-1", "staging")

    assert set_aliases(api_as(deploys=["staging"]), "web-1", "db-1").status_code == 403


def test_a_watched_host_is_no_node_of_our_catalog_and_owes_no_heartbeats(api, clock):
    watched.attach(CONSUL, "db-1")
    clock.advance(3600)
    watch_agents(), follow_changes()

    assert (CatalogNode.objects.count(), Finding.objects.count()) == (0, 0)
    assert api.get("/api/v1/hosts/db-1/").json()["status"] == "healthy"


@pytest.mark.parametrize(
    ("kind", "pinned_to", "token_for", "admitted"),
    [
        (CONSUL, None, None, True),
        (CONSUL, None, "staging", True),
        (CONSUL, "production", "production", True),
        (PUPPET, None, None, True),
        (CONSUL, "production", None, False),  # the agent would get production's files
        (PUPPET, None, "staging", False),  # the Puppet node would get staging's classes
    ],
)
def test_our_agent_joins_a_watched_host_unless_that_would_move_a_right(kind, pinned_to, token_for, admitted):
    host = watched.attach(kind, "db-1").host
    if pinned_to:
        Host.objects.update(environment=Environment.objects.create(name=pinned_to), pinned=True)
    request = join_request("db-1", token_for)

    if admitted:
        enrolment.enrol(request, "")
        assert host.own_agent().pk == request.agent_id
    else:
        with pytest.raises(TurnedAway, match="watched host"):
            enrolment.enrol(request, "")
        assert host.own_agent() is None


def test_a_host_leaves_with_its_last_watched_agent_unless_it_was_set_up(api):
    bare, labelled = watched.attach(CONSUL, "bare"), watched.attach(CONSUL, "labelled")
    api.patch("/api/v1/hosts/labelled/", {"labels": {"tier": "db"}})
    for agent in Agent.objects.filter(pk__in=[bare.pk, labelled.pk]):
        watched.detach(agent, "its cluster was removed")

    assert [host.name for host in Host.objects.in_service()] == ["labelled"]
