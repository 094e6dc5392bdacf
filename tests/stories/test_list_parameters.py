import re

import pytest
from drf_spectacular.generators import SchemaGenerator

from apps.findings.actions import report
from apps.findings.models import Finding
from tests.support.rows import observation

pytestmark = pytest.mark.both_stacks


def test_every_list_refuses_an_unknown_parameter_and_names_those_of_its_schema(api):
    paths = SchemaGenerator().get_schema(public=True)["paths"]
    lists = {
        path: [each["name"] for each in methods["get"].get("parameters", ())]
        for path, methods in paths.items()
        if "{" not in path and methods.get("get", {}).get("operationId", "").endswith("_list")
    }
    assert len(lists) > 25
    for path, documented in lists.items():
        answer = api.get(path, {"colour": "red"})
        assert answer.status_code == 400, path
        known = re.fullmatch(r"Unknown parameter .colour.\. Use: (.*)\.", answer.json()["colour"][0])[1]
        assert known.split(", ") == sorted(documented), path
        assert api.get(path, {"page": 1, "page_size": 5}).status_code == 200, path


@pytest.mark.parametrize("query", ["status=failed", "hots=web-1", "after=2031-01-01", "state=failed&after="])
def test_a_filter_that_runs_do_not_have_does_not_give_every_run(api, query):
    answer = api.get(f"/api/v1/runs/?{query}")
    assert (answer.status_code, list(answer.json())) == (400, re.findall(r"(\w+)=", query)[-1:])


def test_a_list_under_a_row_takes_no_filter_of_its_parent(api, cloud):
    report("a", [observation()])
    cloud.add("hv-1")
    events, decisions = f"findings/{Finding.objects.get().pk}/events", f"instances/{cloud.launch().pk}/decisions"
    for path, own in (events, ", since, until"), (decisions, ""):
        assert api.get(f"/api/v1/{path}/?page_size=1").json()["count"] == 1
        assert api.get(f"/api/v1/{path}/?q=").json()["q"][0].endswith(f"Use: page, page_size{own}.")


def test_a_filter_that_would_use_only_its_last_value_cannot_be_repeated(api):
    assert api.get("/api/v1/findings/?host=web-1&host=web-2").json() == {"host": ["Give this parameter only once."]}
    assert api.get("/api/v1/findings/?state=open&state=resolved&format=json").status_code == 200


def test_a_caller_without_the_role_learns_no_parameters(api_as):
    assert api_as("viewer").get("/api/v1/tokens/?colour=red").status_code == 403
