"""Every format, saved and pasted as people do: it means the same as the clean one, or the message gives the cause."""

import random
import re

import pytest
from django.core.exceptions import ValidationError

from apps.agents.models import Environment
from apps.core.pages.fields import LabelsField
from apps.environments.models import Setup
from apps.hypervisors.models import Instance
from apps.hypervisors.ssh_keys import validate_ssh_keys
from apps.hypervisors.user_data import clean_user_data
from tests.support.typed_formats import FORMATS, KEY, REFUSALS, env_file, labels
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.shared.credentials import bare_secret

pytestmark = pytest.mark.both_stacks

SAVINGS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "no last line end": lambda text: text.rstrip("\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
}
# What is replaced, with what, and the words that name it.
SLIPS = {
    "no-break space": (r"(?<=[:=]) |^ ", "\xa0", "no-break space|plain spaces"),
    "zero-width space": (r"(?<=[:=]) |(?==)", "\u200b", "invisible"),
    "curly quotes": (r'"([^"\n]*)"', "\u201c\\1\u201d", "curly quote|quotes that would be kept"),
}


def meaning(name, raw):
    return FORMATS[name][1](raw)


@pytest.mark.parametrize("name", FORMATS)
def test_however_it_is_saved_it_means_the_same(name):
    clean, chance = FORMATS[name][0], random.Random(name)
    for hows in [*([how] for how in SAVINGS), *(chance.sample(list(SAVINGS), 3) for _ in range(5))]:
        text = clean
        for how in reversed([how for how in SAVINGS if how in hows]):
            text = SAVINGS[how](text)
        assert meaning(name, text.encode()) == meaning(name, clean.encode()), hows


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"join.secret"}))  # a variable cannot hold UTF-16
def test_another_encoding_means_the_same_or_is_named(name, encoding):
    clean = FORMATS[name][0]
    try:
        assert meaning(name, clean.encode(encoding)) == meaning(name, clean.encode())
    except REFUSALS as refusal:
        assert "UTF-8" in str(refusal)  # noqa: PT017


@pytest.mark.parametrize("slip", SLIPS)
@pytest.mark.parametrize("name", sorted(FORMATS.keys() - {"template.j2", "consul.token", "join.secret"}))
def test_a_pasted_lookalike_means_the_same_or_is_named_with_its_line(name, slip):
    clean, (pattern, replacement, cause) = FORMATS[name][0], SLIPS[slip]
    for found in re.finditer(pattern, clean, re.MULTILINE):
        text = clean[: found.start()] + found.expand(replacement) + clean[found.end() :]
        line = clean.count("\n", 0, found.start()) + 1
        try:
            assert meaning(name, text.encode()) == meaning(name, clean.encode()), text
        except REFUSALS as refusal:
            assert re.search(rf"(ine |yaml:){line}\b.*({cause})", str(refusal)), text  # noqa: PT017


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ('{\n"port": 8080,\n}', "line 2: not valid JSON at column 13: a comma follows the last item"),
        ('\n{\n// web\n"port": 8080}', "line 3: not valid JSON at column 1: there is a comment here"),
        ("{'port': 8080}", "line 1: not valid JSON at column 2: there is a single quote here"),
        ('{"open": True}', "line 1: not valid JSON at column 10: write true, false and null in lower case"),
        ('{"port": 1,\n"port": 2}', "line 2: &quot;port&quot; is given twice"),
    ],
)
def test_json_typed_in_the_console_is_refused_with_the_line_and_the_cause(console, typed, message):
    form = {"name": "shop", "run_seconds": 1800, "soak_seconds": 30}

    assert message in console.post("/new-environment/", form | {"variables": typed}).text

    console.post("/new-environment/", form | {"variables": '{"port": 8080}'})
    assert Setup.of(Environment.objects.get(name="shop")).variables == {"port": 8080}


def test_the_api_drops_neither_of_two_values_for_a_key(api):
    answer = api.post("/api/v1/environments/", '{"name": "a", "name": "b"}', content_type="application/json")

    assert (answer.status_code, "is given twice" in answer.text) == (400, True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("tier=front, zone=a", "two labels"),
        ("tier=front zone=a", "two labels"),
        ("tier=front,", "separator"),
        ("tier=front # web", "comment"),
        ("tier='front'", "quotes"),
        ("tier: front", "not key=value"),
    ],
)
def test_a_label_that_would_match_nothing_is_refused(line, cause):
    with pytest.raises(ValidationError, match=f"Line 2, .*{cause}"):
        labels(f"# note\n{line}".encode())


@pytest.mark.parametrize("value", ["front", "", "ou=a,dc=b", '"a"', " a", "a #1", "a\xa0b", "C:\\shop", "5"])
def test_any_stored_label_comes_back_from_its_form_unchanged(value):
    assert labels(LabelsField().prepare_value({"tier": value}).encode()) == {"tier": value}


@pytest.mark.parametrize(
    "line", ["TRIMTAB_TOKEN=a # ci", "export\tTRIMTAB_TOKEN = 'a'\t# ci", '; note\nTRIMTAB_TOKEN="a" # "ci"']
)
def test_a_comment_in_an_environment_file_is_no_part_of_a_value(line):
    assert env_file(line.encode()) == {"TRIMTAB_TOKEN": "a"}


def test_an_open_quote_in_an_environment_file_is_refused():
    with pytest.raises(CannotRun, match="Line 1 of"):
        env_file(b'TRIMTAB_TOKEN="a')


@pytest.mark.parametrize("typed", ["ttk_a\r\n", "\ufeffttk_a", '"ttk_a"', "'ttk_a'\r", "\xa0ttk_a\u200b"])
def test_a_secret_loses_what_was_left_around_it(typed):
    assert bare_secret(typed) == "ttk_a"


def test_a_script_saved_on_windows_reaches_the_guest_in_a_form_that_runs(cloud):
    asked = cloud.ask(user_data="\ufeff\r\n#!/bin/sh\r\necho\r\n")

    assert Instance.objects.get(pk=asked.pk).user_data == "#!/bin/sh\necho\n"


@pytest.mark.parametrize(
    "text",
    [
        "#!/bin/sh\nprintf 'a\r\n'\nusers:\n",
        "## template: jinja\n#cloud-config\nusers: {{ a }}\n",
        "#cloud-config\r\nmotd: Note:\xa0\u201ca\u201d\r\n",
        "Content-Type: multipart/mixed\nMIME-Version: 1.0\n\n#cloud-config\n",
        '{"ignition": {"version": "3.4.0"}}',
    ],
)
def test_other_user_data_is_passed_on_as_it_is(text):
    assert clean_user_data(text) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# cloud-config\npassword: hunter2\n", "Line 1: cloud-init would ignore"),
        ("---\n#cloud-config\npassword: hunter2\n", "Line 1: cloud-init would ignore"),
        ("password: hunter2\npackages: [nginx]\n", "Line 1: cloud-init would ignore"),
        ("#cloud-config\nusers:\n\t- hunter2\n", "Line 3: this is not valid YAML"),
        ("#cloud-config\n" + "[" * 101 + "]" * 101, "Line 2: this is nested"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_user_data_that_cloud_init_would_pass_over_is_refused_without_quoting_it(text, message):
    with pytest.raises(ValidationError, match=message) as raised:
        clean_user_data(text)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        (KEY.replace(" ", "\xa0"), "no-break space"),
        ("\ufeff" + KEY, "invisible"),
        ("---- BEGIN SSH2 PUBLIC KEY ----", "ssh-keygen -i"),
        (f"no-pty {KEY}", 'Start it at "ssh-ed25519"'),
    ],
)
def test_an_instances_spoilt_key_is_refused_with_the_cause(key, cause):
    with pytest.raises(ValidationError, match=f"Key 2 .*{cause}"):
        validate_ssh_keys([KEY.replace(" ", "\t"), key])
