"""Includes, a group's variables, and the keys of lines, trees and plugins."""

import pytest

from trimtab_agent.shared.manifest import limits
from trimtab_agent.shared.manifest.compiler import Subject, compile_catalog
from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.shared.manifest.reader import read_site
from trimtab_agent.shared.resources import PluginResource
from trimtab_agent.system.site_folder import read_folder

WEB = Subject("web1", "production", {"tier": "front"})
READ = "def read(name): ...\n"


def file(path, more=""):
    return f"resources: [{{type: file, path: {path}{more}}}]\n"


def catalog(files, subject=WEB, **options):
    return compile_catalog(read_site({path: text.encode() for path, text in files.items()}, **options), subject)


def problems(files):
    with pytest.raises(BadRevision) as refusal:
        catalog(files)
    return refusal.value.problems


@pytest.fixture
def from_disk(tmp_path):
    def read(files):
        for path, text in files.items():
            (tmp_path / "site" / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "site" / path).write_text(text)
        return {path: content.decode() for path, content in read_folder(tmp_path / "site").items()}

    return read


def test_included_files_come_first_and_once_and_every_group_after_them(from_disk):
    files = {
        "site.yaml": "include: [roles/*, ./base.yml, '**/deep.yaml']\n" + file("/site", ", requires: /a"),
        "roles/b.yaml": "include: roles/*.yml\n"
        "groups: [{match: {}, resources: [{type: file, path: /b, requires: /site}]}]",
        "roles/a.yml": "include: base.yml\n" + file("/a"),
        "base.yml": file("/base"),
        "x/y/deep.yaml": file("/deep"),
    }
    ignored = dict.fromkeys(["roles/README", "roles/.#a.yml", "roles/old/c.yaml", ".git/deep.yaml", "ci.yaml"], "{")

    assert from_disk(files | ignored) == files
    origins = ["base.yml:1", "roles/a.yml:2", "x/y/deep.yaml:1", "site.yaml:2", "roles/b.yaml:2"]
    assert [each.origin for each in catalog(files)] == origins


@pytest.mark.parametrize(
    ("included", "expected"),
    [
        ("\ninclude: site.yaml", "2: the includes go round in a cycle (site.yaml -> roles/a.yaml -> site.yaml)"),
        ("include:\n- ../x.yaml", '2: include "../x.yaml" leaves the folder'),
        ("include: /etc/x.yaml", '1: include "/etc/x.yaml" leaves the folder'),
        ("include: web/*.yaml", '1: include "web/*.yaml" matches no other'),
        ("include: role/a.yaml", '1: include "role/a.yaml" does not exist; did you mean "roles/a.yaml"?'),
        ("include: roles", '1: include "roles" must end in .yaml'),
        ("include: files/a.yaml", '1: include "files/a.yaml" is under files/'),
        ("include: {a: b}", "1: include takes a path"),
        ("\nresources: [", "2: this is not valid YAML"),
        ("\n\n" + file("b"), "3: path must be absolute"),
        (file("/b", ", requires: /a"), '1: requires names "/a", which comes later, on line 2 of site.yaml'),
    ],
)
def test_a_fault_is_placed_in_the_included_file(from_disk, included, expected):
    [problem] = problems(from_disk({"site.yaml": "include: roles/a.yaml\n" + file("/a"), "roles/a.yaml": included}))
    assert problem.startswith(f"roles/a.yaml:{expected}")


def test_a_clash_names_both_files():
    [problem] = problems({"site.yaml": "include: a.yaml\n" + file("/a"), "a.yaml": file("/a")})
    assert problem.startswith('site.yaml:2: file "/a" is already declared on line 1 of a.yaml')


@pytest.mark.parametrize("link", ["roles", "roles/a.yaml"])
def test_an_include_through_a_link_that_leaves_is_refused(from_disk, tmp_path, link):
    (tmp_path / "roles").mkdir()
    (tmp_path / "roles/a.yaml").write_text(file("/a"))
    (tmp_path / "site" / link).parent.mkdir(parents=True)
    (tmp_path / "site" / link).symlink_to(tmp_path / link)
    with pytest.raises(BadRevision, match=f"{link}:1: this is a link that leaves the folder"):
        from_disk({"site.yaml": "include: roles/*.yaml"})


def test_the_limits_hold_for_all_manifests_together(monkeypatch):
    def many(count, text):
        return {"site.yaml": "include: '*.yml'"} | {f"{number}.yml": text for number in range(count)}

    assert "more than 500 manifests" in problems(many(limits.MOST_MANIFESTS, "resources: []"))[0]
    assert "4 MiB in all" in problems(many(2, "#" * (limits.LARGEST_MANIFEST // 2)))[0]
    monkeypatch.setattr("trimtab_agent.shared.manifest.composer.MOST_VALUES", 10)
    assert problems(many(2, "variables: {a: [1, 2]}"))[0].startswith("1.yml:1: the manifest is too large")


def test_a_long_chain_of_includes_is_read():
    chain = {f"{number}.yml": f"include: {number + 1}.yml" for number in range(limits.MOST_MANIFESTS - 2)}
    assert catalog({"site.yaml": "include: 0.yml", **chain, f"{len(chain)}.yml": file("/a")})[0].path == "/a"


def test_variables_rise_from_includes_over_site_yaml_and_groups_to_the_environment():
    files = {
        "base.yaml": "variables: {a: 1, b: 1, c: 1, d: 1, e: 1}\ngroups: [{match: {}, variables: {c: 3, d: 3, e: 3}}]",
        "site.yaml": "include: base.yaml\nvariables: {b: 2, c: 2, d: 2, e: 2}\ngroups:\n"
        "- {match: {labels: {tier: front}}, variables: {d: 4, e: 4}}\n- {match: {name: db*}, variables: {a: 9}}\n"
        + file("/a", ", template: t"),
        "files/t": "{{ vars.values() | join }}",
    }
    assert catalog(files, Subject("web1", "prod", WEB.labels, variables={"e": 5}))[0].content == "12345"


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        (["type: file, path: /a, content: a, validate: nginx -t"], "write %s for its file"),
        (["type: file, path: /a, validate: cat %s"], "no new content"),
        (["type: line, path: /a, line: 10.0.0.9\xa0db"], "no-break space"),
        (["type: line, path: /a, match: a"], "line is missing"),
        ([r'type: line, path: /a, line: "a\nb"'], "one line"),
        ([r'type: line, path: /a, line: a, match: "\bdb"'], "single quotes"),
        (["type: line, path: /a, line: a, match: '('"], "not a regular expression"),
        (["type: line, path: /a, line: a, match: '[[:space:]]db'"], "Python's patterns lack"),
        (["type: line, path: /a, line: a, match: '^.*$'"], "fits every line"),
        (["type: line, path: /a, line: hunter2, sensitive: true"], "needs match"),
        ([f"type: line, path: /a, line: {each}, match: m" for each in "ab"], "with this match is already declared"),
        (["type: file, path: /a, content: a", "type: line, path: /a, line: a"], "would each undo the other"),
        (["type: file, path: /a, ensure: absent", "type: line, path: /a, line: a"], "which is absent"),
        (["type: link, path: /a, target: b", "type: line, path: /a, line: a"], "cannot have lines"),
        (["type: directory, path: /a, source: www/a"], "is a file"),
        (["type: directory, path: /a, source: wwww"], 'did you mean "www"?'),
        (["type: directory, path: /a, file_mode: '0644'"], "add source"),
        (["type: directory, path: /a, source: www", "type: file, path: /a/a"], 'out of the source of "/a"'),
        (["type: directory, path: /a, purge: true, ensure: absent"], "recursive: true"),
        *(
            ([f"type: directory, path: {each}, purge: true"], "system directory")
            for each in ("/etc/", "/home/a", "/sys/a/b")
        ),
    ],
)
def test_a_bad_line_tree_or_validator_is_refused_with_its_line(resources, expected):
    manifest = "resources:\n" + "".join(f"- {{{each}}}\n" for each in resources)
    [problem] = problems({"site.yaml": manifest, "files/www/a": ""})
    assert problem.startswith(f"site.yaml:{len(resources) + 1}: ")
    assert expected in problem


def with_plugin(name, code, keys):
    resources = f"resources: [{{type: file, path: /a}}, {{type: {name}, name: x, {keys}}}]"
    return {"site.yaml": resources, f"plugins/{name}.py": READ + code}


@pytest.mark.parametrize("name", ["package", "service", "user", "group", "line"])
def test_a_plugin_wins_over_a_later_built_in_type(name):
    resource = catalog(with_plugin(name, "def write(name, properties): ...", "colour: red"))[1]
    assert resource == PluginResource(path="x", origin="site.yaml:1", plugin=name, properties={"colour": "red"})


@pytest.mark.parametrize(
    ("code", "properties"),
    [
        ("def write(name, wanted): run(wanted['a'], wanted.get('b'), timeout=5)", []),
        ("def write(name, wanted): run(wanted['timeout'])", ["timeout"]),
        ("def write(name, wanted): ...\nDEFAULTS = dict(on_change='')", ["on_change"]),
        ("def write(name, wanted): save(wanted)", ["on_change", "timeout"]),
        ("def write(*arguments): ...", ["on_change", "timeout"]),
        ("def write(name, wanted): save(wanted)\nTRIMTAB_KEYS = ['on_change', 'timeout']", []),
    ],
)
def test_on_change_and_timeout_stay_properties_of_a_plugin_that_could_use_them(code, properties):
    resource = catalog(with_plugin("thing", code, "on_change: /a, timeout: 2m"))[1]
    assert list(resource.properties) == properties
    assert resource.timeout == (None if "timeout" in properties else 120)
    assert resource.on_change == resource.requires == (() if "on_change" in properties else ("file:/a",))


def test_a_stored_revision_opens_whatever_it_gave_those_keys():
    files = with_plugin("thing", "def write(name, wanted): ...", "on_change: restart, timeout: never")
    assert len(problems(files)) == 2
    assert catalog(files, is_stored=True)[1].properties == {"on_change": "restart", "timeout": "never"}
