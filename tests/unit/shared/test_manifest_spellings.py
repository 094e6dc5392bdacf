"""Manifests and templates as editors, web pages and word processors leave them."""

import pytest

from tests.unit.shared.test_manifest import KEY, WEB, catalog, listed, problems
from trimtab_agent.shared.manifest.compiler import compile_catalog
from trimtab_agent.shared.manifest.reader import read_site


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u3000", "\u200b"], ids=ascii)
@pytest.mark.parametrize(
    ("variables", "line"),
    [
        ("  port:_8080", 2),
        ("  port: _8080", 2),
        ("  port: 8080_", 2),
        ("  port_: 8080", 2),
        ("__port: 8080", 2),
        ("  db:\n    port:_8080", 3),
        ("  db:\n    host: a\n  __port: 8080", 4),
        ("  host: a\n  port:_8080\n  user: b", 3),
        ("  host: a\n  _\n  user: b", 3),
        ("  ports:\n    -_80", 3),
        ("  db: {port:_8080}", 2),
        ('  host: "a"_', 2),
    ],
)
def test_an_invisible_character_is_named_on_its_own_line(space, variables, line):
    (problem,) = problems(f"variables:\n{variables.replace('_', space)}\nresources: []\n")

    assert problem.startswith(f"site.yaml:{line}: ")
    assert any(words in problem for words in ("invisible", "plain spaces", "no-break space"))


def test_curly_quotes_do_not_become_part_of_a_command():
    (problem,) = problems(listed("type: command, name: a, run: \u201creboot\u201d, creates: /a"))

    assert problem.startswith("site.yaml:2: there is a curly quote here")


@pytest.mark.parametrize("typed", ["Note:\xa010\xa0km", '"\xa0\u201ca\u201d\xa0"', "it\u2019s \u201ca\u201d"])
def test_such_characters_stay_in_text_where_they_can_be_meant(typed):
    (file,) = catalog(listed(f"type: file, path: /a, content: {typed}"))

    assert file.content == typed.strip('"')


@pytest.mark.parametrize(
    "resource", ["type: file, path: /a, content: a\xa0", "type: catalog_service, name: /a, connect: {proxy: {}}"]
)
def test_a_stored_revision_stays_readable_though_a_push_of_it_is_refused(resource):
    assert len(problems(listed(resource))) == 1

    site = read_site({"site.yaml": listed(resource).encode()}, is_stored=True)

    assert [each.path for each in compile_catalog(site, WEB)] == ["/a"]


def test_a_curly_quote_in_a_templates_tag_is_named():
    files = {"files/a": "\u201cfine\u201d\n{{ vars.a | default(\u201cb\u201d) }}".encode()}

    (problem,) = problems(listed("type: file, path: /a, template: a"), files)

    assert problem.startswith("files/a:2: there is a curly quote here")


def with_key(text):
    return "resources:\n- type: ssh_authorized_key\n  user: a\n  key: |\n    " + text.replace("\n", "\n    ") + "\n"


def test_a_key_may_keep_the_line_end_of_its_file():
    assert catalog(with_key(KEY)) == catalog(listed(f"type: ssh_authorized_key, user: a, key: {KEY}"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (KEY.replace(" ", "\xa0"), "no-break space"),
        (f"{KEY[:41]}\n{KEY[41:]}", "one unbroken line"),
        ("---- BEGIN SSH2 PUBLIC KEY ----\nAAAA\n---- END SSH2 PUBLIC KEY ----", "ssh-keygen -i -f"),
    ],
)
def test_a_spoilt_key_is_refused_with_the_cause(text, cause):
    (problem,) = problems(with_key(text))

    assert problem.startswith("site.yaml:4: key ")
    assert cause in problem
