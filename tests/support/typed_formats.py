"""Each format that users type or save: a clean sample, and a reader that gives its meaning or a refusal."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import yaml
from django.core.exceptions import ValidationError

from apps.core.actor import SYSTEM
from apps.core.pages.fields import LabelsField, ObjectField
from apps.core.validators import validate_labels
from apps.hypervisors.simulator.reader import read_scenario
from apps.hypervisors.user_data import clean_user_data
from apps.settings_file import reading
from apps.settings_file.api import sections_for
from trimtab_agent.cli.env_file import read_env_file
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.services.files import ConfigFolder
from trimtab_agent.shared.acl import parse_policy
from trimtab_agent.shared.credentials import split_join_secret
from trimtab_agent.shared.documents import decode
from trimtab_agent.shared.manifest.compiler import Subject, compile_catalog
from trimtab_agent.shared.manifest.problems import BadRevision, Problems
from trimtab_agent.shared.manifest.reader import read_site
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.watch.consul.endpoint import BadSetting, from_environment

REFUSALS = (BadInput, BadRevision, BadSetting, CannotRun, ValidationError)
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"


@contextmanager
def saved(name, raw):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / name).write_bytes(raw)
        yield Path(folder) / name


def services(name, raw):
    with saved(name, raw) as path:
        (file,) = ConfigFolder(path.parent).read()
    if file.problems:
        raise BadInput(file.problems[0])
    return file.services


def manifest(raw, others=None):
    site = read_site({"site.yaml": raw, **(others or {})})
    resources = compile_catalog(site, Subject("web1", "production", {}))
    return site.variables_for("web1", {}), [
        {name: getattr(each, name) for name in each.__struct_fields__ if name != "origin"} for each in resources
    ]


def role(raw):
    others = {"site.yaml": b"include: roles/*.yaml", "base.yaml": b"variables: {port: 80}", "files/www/a": b""}
    return manifest(b"", others | {"roles/web.yaml": raw})


def template(raw):
    site = read_site({"site.yaml": b"resources: [{type: file, path: /a, template: a}]", "files/a": raw})
    return compile_catalog(site, Subject("web1", "production", {}))[0].content.split()


def settings_file(raw):
    parts = reading.read(raw, sections_for(SimpleNamespace(auth=SYSTEM)), Problems(main="settings.yaml"))
    return {part.section.key: [entry.values for entry in part.entries] for part in parts}


def labels(raw):
    validate_labels(typed := LabelsField().clean(decode(raw)))
    return typed


def user_data(raw):
    text = clean_user_data(decode(raw))
    assert text.lstrip().startswith("#cloud-config")
    return yaml.load(text, yaml.CSafeLoader)


def env_file(raw):
    with saved("enc.env", raw) as path:
        return read_env_file(path)


def token_file(raw):
    with saved("token", raw) as path:
        return from_environment(None, {"CONSUL_HTTP_TOKEN_FILE": str(path)}).token


FORMATS = {
    "service.hcl": (
        'service {\n  name = "café"\n  port = 8080\n  tags = ["a", "b"]\n  check {\n    ttl = "1m"\n  }\n}\n',
        lambda raw: services("a.hcl", raw),
    ),
    "service.json": (
        '{\n  "service": {\n    "name": "café",\n    "port": 8080,\n    "check": {"ttl": "1m"}\n  }\n}\n',
        lambda raw: services("a.json", raw),
    ),
    "policy.hcl": (
        'service "café" {\n  policy = "write"\n}\nnode_prefix "" {\n  policy = "read"\n}\n',
        lambda raw: parse_policy(decode(raw)),
    ),
    "policy.json": (
        '{\n  "service": {\n    "café": {"policy": "write"}\n  }\n}\n',
        lambda raw: parse_policy(decode(raw)),
    ),
    "site.yaml": (
        'variables:\n  port: 8080\n  shop:\n    name: "café"\n    open: true\nresources:\n'
        '  - type: file\n    path: /srv/a\n    mode: "0640"\n'
        f'  - type: ssh_authorized_key\n    user: deploy\n    key: "{KEY}"\n',
        manifest,
    ),
    "role.yaml": (
        'include:\n  - "base.yaml"\ngroups:\n  - match:\n      name: "web*"\n    variables:\n      shop: "café"\n'
        'resources:\n  - type: line\n    path: /etc/hosts\n    line: "10.0.0.9 db"\n    match: " db$"\n'
        '    validate: "grep -q db %s"\n  - type: directory\n    path: /srv/www\n    source: www\n    purge: true\n',
        role,
    ),
    "settings.yaml": (
        'environments:\n  - name: shop\n    description: "café"\n    noop: true\n    variables:\n      port: 8080\n'
        'rules:\n  - position: 10\n    environment: shop\n    labels:\n      tier: "front"\n',
        settings_file,
    ),
    "template.j2": ('{% if host %}\n  name = {{ vars.name | default("café") }}\n{% endif %}\n', template),
    "variables.json": (
        '{\n  "port": 8080,\n  "shops": ["café"],\n  "open": true\n}\n',
        lambda raw: ObjectField("", "").clean(decode(raw)),
    ),
    "labels.ini": ("tier=front\nshop=café\n", labels),
    "user-data.yaml": ("#cloud-config\nhostname: café\npackages:\n  - nginx\n", user_data),
    "enc.env": ('TRIMTAB_URL=https://trimtab.example.org\nTRIMTAB_TOKEN="ttk_abc"\n', env_file),
    "scenario.json": ('{\n  "about": "café",\n  "hosts": 20,\n  "gap": 1.5,\n  "empty": [1, 2]\n}\n', read_scenario),
    "consul.token": ("6c1f0c1e-55aa-4bbb-8ccc-0123456789ab\n", token_file),
    "join.secret": ("ttj_abc.0123abcd\n", lambda raw: split_join_secret(os.fsdecode(raw))),
}
