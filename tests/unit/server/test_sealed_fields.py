import pytest
from django.core.exceptions import FieldError
from django.db import connection

from apps.agents.models import Environment
from apps.core import resealing
from apps.core.changes import writing
from apps.core.sealing import BrokenSeal
from apps.environments.models import Blob, Setup
from apps.puppet.models import ClassSet

VARIABLES = {"password": "hunter2 é"}
URL = "/api/v1/environments/default/"


@pytest.fixture
def setup():
    with writing():
        return Setup.objects.create(environment=Environment.default(), variables=VARIABLES)


def column(table, name):
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT {name} FROM {table}")
        return bytes(cursor.fetchone()[0])


@pytest.mark.parametrize(
    "write",
    [
        lambda row: row.save(),
        lambda row: Setup.objects.update(variables=row.variables),
        lambda row: Setup.objects.bulk_update([row], ["variables"]),
    ],
)
def test_every_way_of_writing_encrypts(setup, write):
    setup.variables = {"password": "hunter3"}
    write(setup)
    assert b"hunter" not in column("environments_setup", "variables")
    assert Setup.objects.values_list("variables", flat=True).get() == {"password": "hunter3"}


def test_a_query_can_ask_only_whether_a_value_is_empty(setup):
    assert not Setup.objects.filter(variables={}).exists()
    Setup.objects.update(variables={})
    assert Setup.objects.filter(variables={}).exists()
    for search in ({"variables": VARIABLES}, {"variables__icontains": "x"}, {"variables__password": "x"}):
        with pytest.raises(FieldError, match="is encrypted"):
            Setup.objects.filter(**search)


def test_after_a_change_of_key_the_old_one_neither_reads_nor_writes(setup, settings, api):
    resealing.reseal("another")
    with pytest.raises(BrokenSeal):
        Setup.objects.get()
    answer = api.post("/api/v1/environments/", {"name": "new"})
    assert (answer.status_code, "another secret key" in answer.json()["detail"]) == (503, True)

    settings.SECRET_KEY = "another"
    assert (Setup.objects.get().variables, Environment.objects.filter(name="new").count()) == (VARIABLES, 0)


def test_a_damaged_value_stops_a_change_of_key_and_nothing_changes(setup):
    Blob.objects.create(key="0", content=b"text")
    with connection.cursor() as cursor:
        cursor.execute("UPDATE environments_setup SET variables = %s", [b"damaged"])
    with pytest.raises(BrokenSeal, match="environments_setup is damaged"):
        resealing.reseal("another")
    assert Blob.objects.get().content == b"text"


def test_a_deploy_token_sets_variables_and_only_an_admin_reads_them(api, api_as):
    deployer = api_as(deploys=[Environment.default().name])
    answers = [deployer.patch(URL, {"variables": VARIABLES}), deployer.get(URL), deployer.get("/api/v1/environments/")]
    assert [(each.status_code, "hunter2" in each.text) for each in answers] == [(200, False)] * 3
    assert api.get(URL).json()["variables"] == VARIABLES


def test_puppets_classes_are_found_by_name_and_not_by_a_parameter(api):
    ClassSet.objects.create(host="db-1", classes={"postgresql": {"password": "hunter2"}})
    found = [len(api.get("/api/v1/puppet/classes/", {"q": word}).json()["results"]) for word in ("postgres", "hunter2")]
    assert found == [1, 0]
