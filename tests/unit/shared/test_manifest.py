import base64
import hashlib
import subprocess
import sys

import pytest
import yaml

from trimtab_agent.shared.manifest import composer, limits
from trimtab_agent.shared.manifest.compiler import Subject, compile_catalog
from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.shared.manifest.reader import read_site
from trimtab_agent.shared.ssh_keys import parse_public_key

WEB = Subject("web1", "production", {"tier": "front", "canary": "true"})
PLUGIN = b"raise SystemExit('ran')\ndef read(name): ...\ndef write(name): ...\n"


def key_line(kind="ssh-ed25519", tail=b""):
    blob = len(kind).to_bytes(4) + kind.encode() + b"\0\0\0\x20" + bytes(32) + tail
    return f"{kind} {base64.b64encode(blob).decode()}"


KEY = key_line()


def listed(*resources):
    """Resource N is on line N + 1."""
    return "resources:\n" + "".join(f"  - {{{resource}}}\n" for resource in resources)


def read(manifest, files=None):
    return read_site({"site.yaml": manifest.encode() if isinstance(manifest, str) else manifest, **(files or {})})


def catalog(manifest, files=None, subject=WEB):
    return compile_catalog(read(manifest, files), subject)


def problems(manifest, files=None):
    with pytest.raises(BadRevision) as refusal:
        read(manifest, files)
    return refusal.value.problems


def groups(*matches, resource="{type: file, path: /a}"):
    return "groups:\n" + "".join(f"  - {{match: {match}, resources: [{resource}]}}\n" for match in matches)


def test_every_type_compiles():
    manifest = listed(
        "type: file, path: /etc//app.conf/, source: ./app.conf, owner: 1000",
        "type: directory, path: /srv/app, mode: '0750'",
        "type: acl, path: /srv/app, entries: ['u:deploy:xr', 'd:g:ops:6,d:o:-', 'm::rx']",
        "type: link, path: /srv/current, target: ../app",
        f"type: ssh_authorized_key, user: deploy, key: '{KEY} ci', target: /etc/keys/deploy, options: [no-pty, pty]",
        "type: command, name: go, run: a b, unless: [test, 1], timeout: 2m, env: {A: 1.10}, on_change: /srv/app/",
        "type: catalog_service, name: web, id: w1, port: 80, meta: {port: 2}, check: {ttl: 1m}, requires: go",
        "type: sysctl, name: swap, value: 10, mask: 0644, requires: ['ssh_authorized_key:deploy', /etc/keys/deploy]",
    )
    files = {"files/app.conf": b"\xff\r\n", "plugins/sysctl.py": PLUGIN}
    file, directory, acl, link, key, command, service, plugin = catalog(manifest, files)
    assert (file.path, file.owner, file.origin) == ("/etc/app.conf", "1000", "site.yaml:2")
    assert file.source == hashlib.sha256(b"\xff\r\n").hexdigest()
    assert (directory.mode, link.target) == (0o750, "../app")
    assert acl.entries == ("default:group:ops:rw-", "default:other::---", "mask::r-x", "user:deploy:r-x")
    assert key.path == f"/etc/keys/deploy {parse_public_key(KEY).fingerprint}"
    assert (key.comment, key.options) == ("ci", "no-pty,pty")
    assert (command.run, command.unless) == (("/bin/sh", "-c", "a b"), ("test", "1"))
    assert (command.timeout, command.env, command.on_change) == (120, {"A": "1.10"}, (directory.key, acl.key))
    assert (service.path, service.name, service.requires) == ("w1", "web", ("command:go",))
    assert service.definition == {"name": "web", "id": "w1", "port": 80, "meta": {"port": "2"}, "check": {"ttl": "1m"}}
    assert (plugin.key, plugin.properties, plugin.requires) == (
        "sysctl:swap",
        {"value": 10, "mask": "0644"},
        (key.key,),
    )
    site = read(manifest, files)
    assert site.plugins == {"sysctl.py": hashlib.sha256(PLUGIN).hexdigest()}
    assert site.sources == {file.source: "files/app.conf"}


@pytest.mark.parametrize("spelling", ["0644", "644", "'0644'", "'644'", "0o644", "00644"])
def test_a_mode_is_octal_however_it_is_spelled(spelling):
    assert catalog(listed(f"type: file, path: /a, mode: {spelling}"))[0].mode == 0o644


@pytest.mark.parametrize(
    "spelling", ["420", "493", "504", "511", "2541", "1517", "64", "064", "0x1a4", "u+rw", "6_44", "644.0", "~"]
)
def test_a_doubtful_mode_is_refused(spelling):
    assert problems(listed(f"type: file, path: /a, mode: {spelling}"))[0].startswith("site.yaml:2: mode ")


def test_common_unquoted_modes_are_octal():
    modes = ["400", "440", "444", "500", "555", "600", "640", "700", "750", "755", "1777", "2775", "4755"]
    files = catalog(listed(*(f"type: file, path: /{mode}, mode: {mode}" for mode in modes)))
    assert [f"{file.mode:o}" for file in files] == modes


def test_nothing_can_be_present_below_what_is_absent():
    gone = "type: directory, path: /a, ensure: absent, recursive: true"
    assert problems(listed("type: directory, path: /a/b/c", gone)) == [
        "site.yaml:2: this directory needs the directory on line 3, which is absent; remove one of the two"
    ]
    assert len(catalog(listed("type: file, path: /a/b, ensure: absent", gone, "type: file, path: /ab"))) == 3


@pytest.mark.parametrize("text", ["no", "1.10", "0644", "2026-01-02", "1e3"])
def test_text_stays_as_typed(text):
    assert catalog(listed(f"type: file, path: /a, content: {text}"))[0].content == text


def test_variables_follow_the_core_rules_and_keep_their_spelling():
    site = read("variables:\n  v: [1, -2.5, true, ~, no, 0644, '1', 1.10, 1:30, .inf, !!str 2, 99999999999999999999]")
    assert site.variables["v"] == [1, -2.5, True, None, "no", "0644", "1", "1.10", "1:30", ".inf", "2", "9" * 20]


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        (["type: file, path: /a, onwer: x"], 'unknown key "onwer"; did you mean "owner"?'),
        (["type: flie, path: /a"], 'did you mean "file"?'),
        (["type: file, path: /a, path: /b"], 'key "path" is also on line 2'),
        (["type: file, path: a"], "must be absolute"),
        (["type: file, path: /a/../b"], 'must not hold ".."'),
        (["type: directory, path: /, ensure: absent"], 'below "/"'),
        (["type: directory, path: /a, recursive: true"], "only removes"),
        (["type: file, path: /a, ensure: latest"], "present or absent"),
        (["type: file, path: /a, sensitive: maybe"], "true or false"),
        (["type: file, path: /a, content: "], "has no value"),
        (["type: file, path: /a, content: x, source: f"], "cannot be used with content"),
        (["type: file, path: /a, source: nope"], '"files/nope" is not in the revision'),
        (["type: file, path: /a, source: files/nope"], 'drop the leading "files/"'),
        (["type: file, path: /a, source: ../site.yaml"], "must stay inside files/"),
        (["type: file, path: /a, template: /f"], "must stay inside files/"),
        (["type: file, path: /a", "type: link, path: /a/, target: b"], "already declared as a file on line 2"),
        (["type: file, path: /motd", "type: file, path: /b, requires: /modt"], 'did you mean "/motd"?'),
        (["type: file, path: /a, requires: /a"], "itself"),
        (["type: file, path: /a, mode: 640", "type: acl, path: /a, entries: 'u::r,o::r'"], 'use mode "0444"'),
        (["type: file, path: /a, mode: 640", "type: acl, path: /a, entries: 'g::rw'"], 'use mode "0660"'),
        (["type: directory, path: /a, mode: 740", "type: acl, path: /a, entries: 'u:x:rX'"], 'use mode "0750"'),
        (["type: acl, path: /a, entries: 'g:a\\072b:r'"], "give its number"),
        (["type: acl, path: /a, entries: 'user:rw'"], "needs a name and rights"),
        (["type: acl, path: /a, entries: ''"], "holds no entry"),
        (["type: acl, path: /a, entries: ['u:x:rws']"], "item 1 must be like"),
        (["type: acl, path: /a, entries: ['u:x:r', 'user:x:w']"], "item 2 is for the same"),
        (["type: file, path: /a, mode: 640", "type: acl, path: /a, entries: 'u:x:rw'"], 'use mode "0660"'),
        (["type: file, path: /a, mode: 660", "type: acl, path: /a, entries: 'm::r'"], 'use mode "0640"'),
        (["type: file, path: /a", "type: acl, path: /a, entries: 'd:u:x:r'"], "only a directory"),
        (["type: file, path: /k, source: f", f"type: ssh_authorized_key, user: a, key: {KEY}, target: /k"], "undo"),
        ([f"type: ssh_authorized_key, user: a/b, key: {KEY}"], 'no "/"'),
        ([f'type: ssh_authorized_key, user: a, key: "{KEY}\\n{KEY}"'], "one line"),
        ([f"type: ssh_authorized_key, user: a, key: {KEY[:-8]}"], "not a whole public key"),
        ([f"type: ssh_authorized_key, user: a, key: {KEY}, options: 'pty, restrict'"], "sshd knows"),
        ([f"type: ssh_authorized_key, user: a, key: {KEY} {name}" for name in "xy"], "already declared"),
        (["type: command, name: a, run: b, on_change: []"], "would run every time"),
        (["type: command, name: a, run: [], creates: /a"], "run is empty"),
        (["type: command, name: a, run: b, creates: /a, timeout: 0"], "timeout must be"),
        (["type: catalog_service, name: a, token: b"], "takes no token"),
        (["type: catalog_service, name: a, port: 70000"], "port must be a whole number"),
    ],
)
def test_a_bad_resource_is_refused_with_its_line(resources, expected):
    [problem] = problems(listed(*resources), {"files/f": b""})
    assert problem.startswith(f"site.yaml:{len(resources) + 1}: ")
    assert expected in problem


def test_all_faults_are_listed_and_a_broken_resource_can_still_be_named():
    manifest = listed("type: file, path: /a, mode: 9, requires: /b", "type: file, path: /b, template: t, requires: /a")
    found = problems(manifest, {"files/t": b"\n{% if %}", "plugins/p.py": b"\n\ndef ("})
    assert [problem.split(": ")[0] for problem in found] == [
        "site.yaml:2",
        "site.yaml:2",
        "files/t:2",
        "plugins/p.py:3",
    ]
    assert "comes later, on line 3" in found[1]


@pytest.mark.parametrize("loader", [composer._LOADER, yaml.SafeLoader])
@pytest.mark.parametrize(
    "resource",
    [
        "type: file, path: /a, content: a, hunter2",
        "type: file, path: /a, content: *hunter2",
        "type: file, path: /a, content: !hunter2 a",
        "type: file, path: /a, content: !!python/object/apply:os.system [hunter2]",
        "type: file, path: /a, content: 'hunter2",
        'type: file, path: /a, content: "hunter2\\0"',
        "type: file, path: /a, content: {{ hunter2 }}",
        "type: file, path: /a, content: hunter2\x1b",
        "type: catalog_service, name: a, notes: a, hunter2",
        "type: ssh_authorized_key, user: a, key: -----BEGIN OPENSSH PRIVATE KEY----- hunter2",
    ],
)
def test_no_message_quotes_content(resource, loader, monkeypatch):
    monkeypatch.setattr(composer, "_LOADER", loader)
    found = problems(listed(resource))
    assert found[0].startswith("site.yaml:2: ")
    assert "hunter2" not in str(found)


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        ("# nothing\n", "is empty"),
        ("---\n", "must be a mapping"),
        ("resources:\n", "must be a list"),
        ("resources: []\n---\nresources: []", "second YAML document"),
        ("resources:\n\t- a", "plain spaces"),
        ("variables:\n  a:\xa0b\n  c: d", "site.yaml:2: there is an invisible no-break space"),
        ("```yaml\nresources: []\n```", "Markdown fence"),
        (b"\n# caf\xe9", "site.yaml:2: this is not UTF-8"),
        ("a: " + "[" * 100 + "]" * 100, "levels deep"),
        ("a: &a [*a]", "no finished anchor"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)), "levels deep"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)), "too large"),
        (groups("{facts: {os: debian}}"), "own word"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_bad_document_is_refused(manifest, expected):
    [problem] = problems(manifest)
    assert expected in problem


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_and_line_ends_load_alike(encoding):
    manifest = "resources:\n- type: file\n  path: /é\n  content: |\n    ü 😀\n    b\n"
    [file] = catalog(manifest.replace("\n", "\r\n").encode(encoding))
    assert (file.path, file.content) == ("/é", "ü 😀\nb\n")


def test_merge_keys_give_defaults():
    manifest = "resources:\n- &base {type: file, path: /a, mode: 600}\n- {path: /b, <<: [{mode: 640}, *base]}"
    assert [(file.path, file.mode) for file in catalog(manifest)] == [("/a", 0o600), ("/b", 0o640)]


@pytest.mark.parametrize(
    ("match", "count"),
    [("{name: [db*, 'WEB?']}", 1), ("{labels: {canary: true}}", 1), ("{name: web*, labels: {tier: back}}", 0)],
)
def test_a_group_needs_all_of_its_match(match, count):
    assert len(catalog(groups(match))) == count


@pytest.mark.parametrize("other", ["{name: web*}", "{name: web1}", "{name: w*}", "{name: web*, labels: {a: b}}", "{}"])
def test_groups_that_surely_meet_cannot_share_a_resource(other):
    assert "already declared on line 2" in problems(groups("{name: web*}", other))[0]


def test_groups_that_may_meet_fail_only_on_a_host_in_both():
    site = read(groups("{name: web*}", "{labels: {tier: front}}"))
    assert len(compile_catalog(site, Subject("web1", "e"))) == 1
    with pytest.raises(BadRevision, match=r"site.yaml:3: .* already declared on line 2"):
        compile_catalog(site, WEB)


def test_a_group_can_name_the_top_level_but_not_another_group():
    manifest = groups("{name: a}") + "  - {match: {}, resources: [{type: file, path: /b, requires: /a}]}\n"
    assert "in another group" in problems(manifest)[0]
    manifest = groups("{}", resource="{type: file, path: /b, requires: /a}") + listed("type: file, path: /a")
    assert [file.requires for file in catalog(manifest)] == [(), ("file:/a",)]


def test_an_absent_file_carries_no_content():
    manifest = listed(*(f"type: file, path: /{key}, {key}: f, ensure: absent" for key in ("source", "template")))
    assert [(file.content, file.source) for file in catalog(manifest, {"files/f": b"{{ x }}"})] == [(None, None)] * 2


@pytest.mark.parametrize("loader", [composer._LOADER, yaml.SafeLoader])
def test_secrets_are_blanked_line_for_line(loader, monkeypatch):
    monkeypatch.setattr(composer, "_LOADER", loader)
    manifest = """\
variables:
  city: Zürich 😀
  shared: &shared hunter1
  db: {password: [hunter2]}
resources:
  - type: file
    content: |
      hunter3

      hunter4
    path: /a
    sensitive: true
  - {type: file, path: /b, template: t, sensitive: true}
  - {<<: {sensitive: true, env: {A: *shared}}, type: command, name: c, run: [x, hunter5], creates: /c}
  - {type: file, path: /d, content: open, owner: root}
  - {type: file, path: /e, source: s, sensitive: true}
"""
    site = read(manifest, {"files/t": b"{{ vars.db.password }}", "files/s": b"", "files/u": b""})
    before, after = manifest.split("\n"), site.manifests["site.yaml"].redacted().split("\n")
    assert [number for number, (a, b) in enumerate(zip(before, after, strict=True), 1) if a != b] == [
        2,
        3,
        4,
        7,
        8,
        10,
        14,
    ]
    assert "hunter" not in site.manifests["site.yaml"].redacted()
    assert site.secret_files == {"files/t", "files/s"}
    assert "Zürich 😀" not in site.manifests["site.yaml"].secret_values
    assert (
        "Zürich 😀"
        in read(manifest, {"files/t": b"{{ vars[host] }}", "files/s": b""}).manifests["site.yaml"].secret_values
    )


@pytest.mark.parametrize(
    ("path", "content"),
    [
        *((path, b"") for path in ("files/../x", "files//x", "files/", "/files/x", "README", "files/a\nb")),
        ("plugins/a/b.py", PLUGIN),
        ("plugins/file.py", PLUGIN),
        ("plugins/half.py", b"def read(): ..."),
        ("plugins/nul.py", b"\0"),
    ],
)
def test_a_stray_file_or_useless_plugin_is_refused(path, content):
    [problem] = problems("resources: []", {path: content})
    assert problem.startswith(path[:7])


def test_limits():
    assert catalog("resources: []", {"plugins/rack.py": b"def facts(): ..."}) == ()
    large = bytes(limits.LARGEST_FILE)
    assert "4 MiB" in problems(large)[0]
    assert "16 MiB" in problems("resources: []", {"files/a": large + b"x"})[0]
    assert "64 MiB" in problems("resources: []", {f"files/{name}": large for name in "abcd"})[0]
    assert "5000 files" in problems("resources: []", {f"files/{n}": b"" for n in range(limits.MOST_FILES)})[0]


@pytest.mark.parametrize(
    "key", [KEY, key_line("sk-ssh-ed25519@openssh.com"), key_line("ssh-ed25519-cert-v01@openssh.com", b"\xff" * 8)]
)
def test_a_key_line_may_have_options(key):
    options = r'command="echo \"a, b\" ssh-rsa",no-pty'
    [resource] = catalog(listed(f"type: ssh_authorized_key, user: a, key: '{options}\t{key} my laptop'"))
    assert (resource.options, f"{resource.key_type} {resource.blob}", resource.comment) == (options, key, "my laptop")
    assert parse_public_key(f"# {key}") is None
    assert parse_public_key(f"ssh-rsa {key.split()[1]}") is None


def test_jinja_is_not_imported_without_a_template():
    script = (
        "import sys; from trimtab_agent.shared.manifest import compiler, reader;"
        "site = reader.read_site({'site.yaml': b'resources: [{type: file, path: /a}]'});"
        "compiler.compile_catalog(site, compiler.Subject('h', 'e')); print('jinja2' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
