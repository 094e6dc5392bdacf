"""Keys, locks and sessions in the console and the REST API."""

import base64
import io

import pytest

from apps.core.models import AuditEntry
from apps.kv.folders import Folder, id_of, key_url
from apps.kv.models import Key, Session
from apps.kv.sessions import end_all_after_restore
from tests.support.edits import Tab
from tests.support.key_rows import hold_lock, make_key
from tests.support.rows import make_agent

SECRET = "hunter2-hunter2"


def stored():
    return {key.name: key.value for key in Key.objects.existing()}


def listed(console, path):
    return [(row["cells"][0][1].text, row["cells"][1][1].text) for row in console.get(path).context["rows"]]


def editing(console, name):
    return Tab(console, f"{key_url(name)}edit/")


def test_a_folder_lists_its_keys_and_folders_and_a_search_looks_beneath_it(console):
    for name in ("app", "app/", "app/a", "app/b/c", "app/b/d/e", "app/b.txt", "App/x", "app0", "é/../ü//%"):
        make_key(name)
    hold_lock("app/b/lock", "web-1")

    assert [name for name, _ in listed(console, "/keys/")] == ["App/", "app", "app/", "app0", "é/"]
    assert listed(console, Folder("app/").url) == [
        ("(the folder's own key)", "key"),
        ("a", "key"),
        ("b.txt", "key"),
        ("b/", "folder of 3 keys, 1 held"),
    ]
    assert listed(console, Folder("é/../ü/").url) == [("/", "folder of 1 key")]
    assert listed(console, f"{Folder('app/').url}?q=LOCK") == [("b/lock", "held lock")]
    assert [console.get(path).status_code for path in (Folder("no/").url, "/keys/%00/", "/keys/AA/")] == [404, 400, 404]


def test_only_an_admin_sees_a_value_and_only_on_its_own_page(console_as, console):
    Tab(console, "/keys/new/").send(name="db/password", value=SECRET)
    page, route = key_url("db/password"), f"/api/v1/keys/{id_of('db/password')}/"
    others = [Folder("db/").url, "/keys/?q=db&export=csv", "/api/v1/keys/", route, "/audit/"]

    assert (SECRET in console.get(page).text, console.get(f"{route}value/").content) == (True, SECRET.encode())
    assert [path for path in others if SECRET in console.get(path).text] == []
    assert SECRET not in console_as("operator").get(page).text
    assert console_as("operator").get(f"{route}value/").status_code == 403


@pytest.mark.parametrize(
    "value", [b"", b"\na\n\n", b" a\r\nb\r\n", b"mixed\r\n\n", b"lone\r", b"\x00\xff", b"</textarea>&amp;\xef\xbb\xbf"]
)
def test_a_form_that_changes_only_the_flags_keeps_every_byte(console, value):
    make_key("k", value)

    assert editing(console, "k").send(flags=2**64 - 1).status == 302

    assert (stored(), Key.objects.get().entry.flags) == ({"k": value}, 2**64 - 1)


def test_a_file_becomes_the_value_up_to_the_limit(console):
    make_key("k", b"old")
    largest = bytes(range(256)) * 2048

    refused = editing(console, "k").send(file=io.BytesIO(largest + b"!"))
    assert (refused.status, "limit is 524,288" in refused.response.text, stored()) == (400, True, {"k": b"old"})
    assert refused.send(file=io.BytesIO(largest)).status == 302

    page = console.get(key_url("k")).text
    assert (stored(), "524,288 bytes, not text; only the start" in page, len(page) < 20_000) == (
        {"k": largest},
        True,
        True,
    )


def test_an_edit_replaces_only_what_its_author_saw(console):
    make_key("k", b"first")
    tab = editing(console, "k")
    make_key("k", b"theirs")

    conflict = tab.send(value="mine")

    assert (conflict.status, conflict.data["value"], "theirs</pre>" in conflict.response.text) == (409, ["mine"], True)
    assert stored() == {"k": b"theirs"}
    console.delete(f"/api/v1/keys/{id_of('k')}/")
    gone = conflict.send()
    assert (gone.status, "has been deleted" in gone.response.text, stored()) == (409, True, {})
    assert (gone.send().status, stored()) == (302, {"k": b"mine"})


def test_a_new_key_replaces_none(console, api):
    make_key("k", b"first")

    assert Tab(console, "/keys/new/").send(name="k", value="second").status == 409
    assert api.post("/api/v1/keys/", {"name": "k"}).status_code == 409
    for bad in ({"name": "/k"}, {"name": "x" * 2049}, {"name": "b", "value_base64": "*"}, {"name": "b", "flags": -1}):
        assert api.post("/api/v1/keys/", bad).status_code == 400
    assert (
        api.post("/api/v1/keys/", {"name": "b", "value_base64": base64.b64encode(b"\xff").decode()}).status_code == 201
    )
    assert stored() == {"k": b"first", "b": b"\xff"}


def test_deleting_a_folder_names_its_keys_and_a_new_one_voids_the_answer(console):
    for name in ("app/a", "app/b/c", "app", "App/a"):
        make_key(name)
    route = f"/api/v1/key-folders/{id_of('app/')}/"
    question = console.options(f"{route}?ask=delete").json()
    assert question["stakes"][0] == "Keys that are deleted (2): app/a, app/b/c."

    make_key("app/new")
    assert (console.delete(f"{route}?seen={question['seen']}").status_code, len(stored())) == (409, 5)

    assert console.delete(f"{route}?seen={console.options(f'{route}?ask=delete').json()['seen']}").status_code == 204
    assert (stored().keys(), AuditEntry.objects.first().detail) == ({"app", "App/a"}, {"keys": 3})


def test_a_held_lock_goes_only_with_its_session_and_is_then_held_back(console, console_as):
    session = hold_lock("jobs/leader", make_agent("web-1").host.name)
    key, route = f"/api/v1/keys/{id_of('jobs/leader')}/", f"/api/v1/sessions/{session.pk}/"

    assert 'href="/hosts/web-1/"' in console.get("/locks/").text
    assert console.get("/api/v1/keys/?held=true").json()["results"][0]["host"] == "web-1"
    assert [console.delete(path).status_code for path in (key, f"/api/v1/key-folders/{id_of('jobs/')}/")] == [409, 409]
    assert editing(console, "jobs/leader").send(value="x").status == 409
    said = " ".join(console.options(f"{route}?ask=delete").json()["stakes"])
    assert ("released (1): jobs/leader." in said, "after 15 s" in said) == (True, True)

    assert console_as("operator").delete(route).status_code == 204
    assert (Session.objects.exists(), Key.objects.get().session) == (False, "")
    assert "Nobody can acquire <code>jobs/leader</code> for up to 15 s" in console.get("/locks/").text
    end_all_after_restore()
    page = console.get("/locks/").text
    assert (page.count("Nobody can acquire"), "any key for up to 60 s" in page) == (1, True)


@pytest.mark.parametrize("name", ["a//b", "a/../b", "."])
def test_a_key_that_no_client_could_read_is_not_made(console, name):
    answer = console.post("/api/v1/keys/", {"name": name, "value": ""}, content_type="application/json")

    assert (answer.status_code, "No URL can name" in answer.text, Key.objects.exists()) == (400, True, False)
