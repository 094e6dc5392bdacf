import hashlib

import pytest

from apps.agents.enrolment import TurnedAway
from apps.core import changes
from apps.environments.classification.rules import HostProfile, Selector, classify
from apps.environments.models import Rule
from apps.environments.runs import catalogs
from tests.support.sites import StandIn
from trimtab_agent.shared import runs

RULES = "/api/v1/rules/"


@pytest.fixture(autouse=True)
def _environments(api):
    api.post("/api/v1/environments/", {"name": "prod"})
    api.post("/api/v1/environments/", {"name": "lab", "open_to_claims": True})


def why(api, host):
    return api.get(f"/api/v1/hosts/{host}/configuration/").json()


def test_a_pin_beats_rules_and_the_first_rule_beats_later_ones(site, api):
    StandIn("db-1", labels={"tier": "db"})
    StandIn("db-2", "default", labels={"tier": "db"})
    api.post(RULES, {"environment": "prod", "labels": {"tier": "web"}})
    second = api.post(RULES, {"environment": "prod", "labels": {"tier": "db"}, "description": "databases"}).json()
    api.post(RULES, {"environment": "lab", "name": "db-*"})

    assert [api.get(f"/api/v1/hosts/{name}/").json()["environment"] for name in ("db-1", "db-2")] == ["prod", "default"]
    assert why(api, "db-1")["why"] == "Rule 20 (databases) is the first that selects it."
    assert why(api, "db-1")["passed_over"] == ["Rule 10 (prod): it lacks the label tier=web."]

    api.delete(f"{RULES}{second['id']}/")
    api.patch("/api/v1/hosts/db-2/", {"environment": None})
    site.tend()
    assert {each["environment"] for each in api.get("/api/v1/hosts/").json()["results"]} == {"lab"}


@pytest.mark.parametrize(
    ("allowed", "expected"), [("", "default"), ("*", "default"), ("web-*", "prod"), ("WEB-1", "prod")]
)
def test_a_name_reaches_a_closed_environment_only_if_the_join_token_vouched_for_it(api, allowed, expected):
    api.post(RULES, {"environment": "prod", "name": "web-*"})

    assert StandIn("web-1", name=allowed).ask().assignment.environment == expected


def test_lying_about_facts_reaches_no_closed_environment(site, api):
    assert "not open to claims" in api.post(RULES, {"environment": "prod", "facts": {"role": "db"}}).text
    api.post(RULES, {"environment": "lab", "facts": {"net.addresses": "10.1.*"}})
    liar = StandIn("liar")
    liar.facts = {"net": {"addresses": ["192.0.2.1", "10.1.0.7"]}}
    assert liar.ask().assignment.environment == "lab"

    api.patch("/api/v1/environments/lab/", {"open_to_claims": False})
    assert (liar.host.environment.name, liar.ask("lab").assignment.environment) == ("default", "default")
    assert "facts are its own word" in why(api, "liar")["passed_over"][0]
    assert why(api, "liar")["claimed_environment"] == "lab"


def test_a_host_fetches_only_what_its_catalog_names_and_only_while_it_stays(site, api):
    def revision(word):
        manifest = "groups:\n" + "".join(
            f"  - {{match: {{name: {host}}}, resources: [{{type: file, path: /a, source: {host}}}]}}\n" for host in "ab"
        )
        return {
            "site.yaml": manifest.encode(),
            "plugins/p.py": f"def facts(): return {{'{word}': 1}}".encode(),
            **{f"files/{host}": f"{word} {host}".encode() for host in "ab"},
        }

    def fetched():
        found = set()
        for word in ("lab", "prod"):
            for path, content in revision(word).items():
                try:
                    assert catalogs.file(host.agent, hashlib.sha256(content).hexdigest()) == content
                    found.add(f"{word}/{path}")
                except TurnedAway as refusal:
                    assert refusal.status == 403  # noqa: PT017
        return found

    site.push(revision("lab"), "lab")
    theirs = site.push(revision("prod"), "prod")
    host = StandIn("a", "lab")
    assert fetched() == set()
    host.ask("prod")
    claimed = catalogs.catalog(host.agent, runs.CatalogAsk("prod", theirs.pk, {}))
    assert (claimed.assignment.environment, claimed.resources) == ("lab", ())
    assert fetched() == {"lab/files/a", "lab/plugins/p.py"}

    api.patch("/api/v1/hosts/a/", {"environment": "default"})
    assert fetched() == set()


def test_a_change_of_labels_or_environment_orders_one_run(site, api):
    (host,) = site.add()
    for change in ({"labels": {"tier": "db"}}, {"environment": "lab"}):
        api.patch(f"/api/v1/hosts/{host.host.name}/", change)
        site.tend()
        assert [site.step(), site.step()] == [1, 0]


def test_a_run_like_the_last_takes_no_write_lock(site, monkeypatch):
    (host,) = site.add()
    site.push("hello")
    site.settle()
    locks, take_lock = [], changes._lock_index
    monkeypatch.setattr(changes, "_lock_index", lambda: locks.append(1) or take_lock())

    assert ([each.content for each in host.ask().resources], len(locks)) == (["hello"], 0)
    host.facts = {"role": "db"}
    host.ask()
    assert (host.host.config.facts, len(locks)) == ({"role": "db"}, 1)


def test_a_deploy_token_cannot_steer_hosts_into_other_environments(api, api_as):
    StandIn("a")
    deployer = api_as(deploys=["default"])
    refused = [
        deployer.post(RULES, {"environment": "default", "name": "*"}),
        deployer.post("/api/v1/join-tokens/", {"labels": {"tier": "db"}}),
        deployer.post("/api/v1/join-tokens/", {"name": "web-1"}),
        deployer.patch("/api/v1/hosts/a/", {"labels": {"tier": "db"}}),
        deployer.patch("/api/v1/environments/default/", {"open_to_claims": True}),
        api_as("operator").post(RULES, {"environment": "default", "name": "*"}),
    ]

    assert ({each.status_code for each in refused}, Rule.objects.count()) == ({403}, 0)
    assert deployer.patch("/api/v1/environments/prod/", {"noop": True}).status_code == 404


def test_a_rule_that_distrusts_a_name_says_what_would_have_vouched_for_it():
    choice = classify(HostProfile("web-1"), [Selector("1", "prod", is_open=False, name="web-*")], "default")

    assert "the host matches, but its join token did not fix its name" in choice.passed_over[0]
