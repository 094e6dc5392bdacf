import pytest
from django.core.management import call_command

from apps.agents.models import Environment, Host
from apps.core.filters import TextAtKey
from apps.core.models import AuditEntry
from tests.support.rows import make_agent


def test_patch_pins_a_host_and_null_unpins_it(api):
    make_agent("web-1.example.org")
    Environment.objects.create(name="staging")
    url = "/api/v1/hosts/web-1.example.org/"

    def placed(body):
        host = api.patch(url, body).json()
        return host["environment"], host["pinned"]

    assert placed({"environment": "staging"}) == placed({"labels": {"tier": "front"}}) == ("staging", True)
    assert [each["name"] for each in api.get("/api/v1/hosts/?label=tier=front").json()["results"]] == [
        "web-1.example.org"
    ]
    assert api.get(f"/api/v1/hosts/?label={'9' * 30}=front").json()["count"] == 0
    assert api.get("/api/v1/hosts/?label=tier=back").json() == {
        "count": 0,
        "next": None,
        "previous": None,
        "results": [],
    }
    assert api.delete("/api/v1/environments/staging/").status_code == 409
    assert placed({"environment": None}) == ("default", False)
    assert AuditEntry.objects.first().detail["environment"] == {"from": "staging", "to": "default"}


@pytest.mark.parametrize(
    ("route", "text", "words"),
    [
        ("join-tokens", '{"environment": }', "line 1: not valid JSON"),
        ("join-tokens", '{"enviroment": "staging"}', "Unknown field"),
        ("join-tokens", '{"environment": "a b"}', '"environment"'),
        ("join-tokens", '{"environment": "new", "max_uses": 0}', '"max_uses"'),
        ("join-tokens", '{"environment": "new", "labels": {"a b": "c"}}', '"labels"'),
        ("join-tokens", '{"labels": {"a": "\\ud800"}}', "broken Unicode"),
        ("join-tokens", '{"labels": ' + "[" * 50_000 + "]" * 50_000 + "}", "nested more than 16"),
        ("tokens", '{"policies": [' + "1," * 10_000 + "1]}", "policies holds more than the limit of 10000 items"),
        ("puppet/classes", '{"host": "a", "parameters": {"n": 1e999}}', "n holds a number that is too large"),
        ("join-tokens", "[]", "expected a JSON object"),
        ("policies", '{"name": "x", "rules": "\\n\\nservice {"}', "line 3"),
        ("tokens", '{"policies": ["missing"]}', '"policies"'),
        ("tokens", '{"expires_at": "2001-01-01T00:00:00Z"}', "This time has passed"),
        ("users", '{"username": "x"}', '"password"'),
        ("silences", '{"ends_at": "2100-01-01T00:00:00Z"}', "Name a host, a label or an environment"),
        ("alert-routes", '{"name": "x", "recipients": ["a@example.org\\nBcc: b@example.org"]}', '"recipients"'),
        ("alert-routes", '{"name": "x", "recipients": ["a@example.org"], "kinds": ["zombie"]}', '"kinds"'),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_a_400_that_names_the_cause_and_changes_nothing(api, route, text, words):
    before = AuditEntry.objects.count(), Environment.objects.count()

    response = api.post(f"/api/v1/{route}/", text, content_type="application/json")

    assert (response.status_code, words in response.text) == (400, True), response.text
    assert (AuditEntry.objects.count(), Environment.objects.count()) == before


@pytest.mark.parametrize("path", ["findings/x/", f"services/{10**30}/", "tokens/x/", "agents/x/", "nothing/"])
def test_what_does_not_exist_is_a_404_in_json(api, path):
    response = api.get(f"/api/v1/{path}")

    assert (response.status_code, list(response.json())) == (404, ["detail"])


@pytest.mark.parametrize(
    ("path", "form", "status", "words"),
    [
        ("/api/v1/hosts/?q=" + "a" * 8192, "", 414, '{"detail": "The URL is longer than the limit of 8192'),
        ("/api/v1/hosts/?" + "a&" * 1001, "", 400, "limit of 1000 fields"),
        ("/login/", "a&" * 1001, 400, "limit of 1000 fields"),
        ("/services/", "action=Approve&row=%00", 400, "holds a NUL"),
    ],
    ids=["url", "query", "form", "nul"],
)
def test_a_url_or_form_over_a_limit_is_refused_in_words(client, path, form, status, words):
    response = client.post(path, form, content_type="application/x-www-form-urlencoded")

    assert (response.status_code, words in response.text) == (status, True)


def test_a_label_is_found_whatever_its_key_looks_like():
    labels = {"0": "a", "9" * 30: "b", "x.y": "true"}
    make_agent(labels=labels)

    def at(key):
        return Host.objects.values_list(TextAtKey("labels", key), flat=True).get()

    assert {key: at(key) for key in (*labels, '"$[')} == {**labels, '"$[': None}


def test_the_schema_is_made_once_whatever_is_asked(client, monkeypatch):
    first = client.get("/api/v1/schema/")
    monkeypatch.delattr("project.urls.SchemaGenerator.get_schema")

    assert "/api/v1/hosts/" in first.json()["paths"]
    assert client.get("/api/v1/schema/?version=2&lang=de").content == first.content


def test_the_openapi_schema_is_valid_and_covers_the_routes(tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", "--file", tmp_path / "schema.yaml")

    assert "/api/v1/hosts/{name}/sync/:" in (tmp_path / "schema.yaml").read_text()


def test_what_would_be_ignored_is_refused(api):
    make_agent("web-1", "staging")
    url = "/api/v1/hosts/web-1/"

    assert api.patch(url, api.get(url).json()).status_code == 200
    assert api.patch(url, {"name": "other"}).json() == {"name": ["This field cannot be set."]}
    assert "ordering" in api.get("/api/v1/findings/?ordering=bogus").json()
    assert "in another case" in api.post("/api/v1/join-tokens/", {"environment": "Staging"}).text
    assert "ends in a slash" in api.post("/api/v1/tokens", {}).text
