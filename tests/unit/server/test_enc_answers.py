import pytest

from apps.agents import watched
from apps.agents.models import Agent, Environment
from apps.core.models import AuditEntry
from apps.puppet.models import ClassSet
from tests.support.puppet_reports import NODE
from tests.support.puppet_site import PuppetSite
from tests.support.rows import make_agent

CLASSES = "/api/v1/puppet/classes/"


@pytest.fixture(autouse=True)
def _environments():
    Environment.objects.bulk_create(Environment(name=name) for name in ("default", "staging", "blue-green"))


def give(api, **fields):
    response = api.post(CLASSES, fields)
    assert response.status_code == 201, response.json()


def ask(api, certname):
    return api.get(f"/api/v1/puppet/enc/{certname}/")


def test_a_rule_classifies_a_node_before_its_first_report_and_its_own_parameters_win(api, api_as):
    api.post("/api/v1/rules/", {"name": "web*", "environment": "staging"})
    give(api, environment="staging", classes={"ntp": {"a": 1, "b": 1}, "base": None}, parameters={"x": 1, "y": 1})
    give(api, host="WEB01.example.org", classes={"ntp": {"b": "0644"}}, parameters={"y": 2})

    assert ask(api_as(puppet="enc"), "web01.example.org").json() == {
        "environment": "staging",
        "classes": {"base": {}, "ntp": {"a": 1, "b": "0644"}},
        "parameters": {"x": 1, "y": 2},
    }
    watched.attach(Agent.Kind.PUPPET, "web01.example.org")
    assert ask(api, "web01.example.org").json()["environment"] == "staging"


def test_a_node_that_nothing_classifies_gets_no_answer_even_when_it_is_a_host(api):
    watched.attach(Agent.Kind.PUPPET, "known")
    assert [ask(api, name).status_code for name in ("known", "unknown")] == [404, 404]

    give(api, environment="default", classes=["base"])
    assert ask(api, "unknown").json() == {"classes": {"base": {}}, "parameters": {}}


def test_an_alias_brings_the_pin_and_keeps_the_classes_of_both_names(api):
    watched.attach(Agent.Kind.CONSUL, "db-1")
    give(api, host="db-1", classes=["one"]), give(api, host="db-1.example.org", classes=["two"])
    api.patch("/api/v1/hosts/db-1/", {"environment": "staging", "aliases": ["db-1.example.org"]})

    answer = ask(api, "db-1.example.org").json()
    assert (answer["environment"], list(answer["classes"])) == ("staging", ["one", "two"])


def test_a_rule_on_the_certname_outlasts_an_alias_and_an_agent_whose_name_nobody_fixed(api):
    api.post("/api/v1/rules/", {"name": "web*", "environment": "staging"})
    give(api, environment="default", classes=["base"])
    make_agent("web01"), make_agent("big-iron")
    api.patch("/api/v1/hosts/big-iron/", {"aliases": ["web02"]})

    assert [ask(api, name).json().get("environment") for name in ("web01", "web02")] == ["staging", "staging"]


def test_an_environment_that_puppet_cannot_name_is_refused_with_the_reason(api):
    api.post("/api/v1/rules/", {"name": "*", "environment": "blue-green"})

    assert "holds only letters, digits and _" in ask(api, "web").json()["detail"]


def test_a_host_that_moves_to_such_an_environment_shows_no_classes_and_takes_none(api, console, clock):
    PuppetSite(clock).run()
    give(api, host=NODE, classes=["profile::web"])
    api.patch(f"/api/v1/hosts/{NODE}/", {"environment": "blue-green"})

    page = console.get(f"/hosts/{NODE}/").content.decode()
    assert ("The classifier fails for this host" in page, ">profile::web<" in page) == (True, False)
    changed = api.patch(f"{CLASSES}{ClassSet.objects.get().pk}/", {"classes": ["ntp"]})
    assert "cannot use the environment blue-green" in changed.json()["host"][0]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"host": "a", "classes": ["Bad Name"]}, "not a class name"),
        ({"host": "a", "classes": "ntp"}, "a list of class names"),
        ({"host": "a", "classes": {"ntp": []}}, "must be an object"),
        ({"host": "a", "parameters": {"trusted": 1}}, "for itself"),
        ({"host": "a", "parameters": {"tiny": [1e-9]}}, "read as text"),
        ({"host": "a", "classes": 0, "parameters": {"a": 1}}, "a list of class names"),
        ({"host": "a", "classes": "", "parameters": {"a": 1}}, "a list of class names"),
        ({"environment": "blue-green", "classes": ["ntp"]}, "only letters, digits and _"),
        ({"host": "a"}, "Give a class or a parameter"),
        ({"host": "a", "environment": "staging", "classes": ["ntp"]}, "not both"),
        ({"host": "TAKEN", "classes": ["ntp"]}, "has classes already"),
    ],
)
def test_what_would_fail_a_compile_is_refused(api, fields, problem):
    give(api, host="taken", classes=["ntp"])
    response = api.post(CLASSES, fields)

    assert (response.status_code, problem in response.content.decode()) == (400, True), response.json()


def test_parameters_reach_only_those_who_may_set_them(api, api_as):
    give(api, host="db-1", classes={"db": {"password": "hunter2"}}, parameters={"key": "hunter2"})
    deployer = api_as(deploys=["staging"])
    give(deployer, environment="staging", classes=["ntp"])

    (own,) = deployer.get(CLASSES).json()["results"]
    assert deployer.patch(f"{CLASSES}{own['id']}/", {"environment": "default"}).status_code == 403
    for caller in (api_as("operator"), api_as(puppet="reports")):
        assert [caller.get(CLASSES).status_code, ask(caller, "db-1").status_code] == [403, 403]
    assert "hunter2" not in str(list(AuditEntry.objects.values()))


def test_a_token_for_puppet_has_no_other_right(api):
    for more in ({"role": "viewer"}, {"policies": ["global-management"]}):
        assert "no other right" in api.post("/api/v1/tokens/", {"puppet": "enc", **more}).json()["puppet"][0]


def test_the_form_takes_names_or_json_and_says_where_json_is_broken(console):
    broken = console.post("/puppet/classes/new/", {"host": "a", "classes": "ntp", "parameters": '{"a": 1,\n"b"}'})
    assert "line 2" in broken.context["form"].errors["parameters"][0]

    console.post("/puppet/classes/new/", {"host": "a", "classes": "ntp,\r\nprofile::web", "parameters": '{"a": "no"}'})
    assert ClassSet.objects.values_list("classes", "parameters").get() == ({"ntp": {}, "profile::web": {}}, {"a": "no"})
