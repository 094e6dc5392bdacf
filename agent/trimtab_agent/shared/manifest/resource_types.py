"""Reads the fields of each type of resource."""

import base64
import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from trimtab_agent.shared.durations import parse_duration
from trimtab_agent.shared.manifest.acl_entries import read_entries
from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.manifest.limits import LONGEST_PATH
from trimtab_agent.shared.manifest.nodes import Node, Pairs, Scalar, plain_json
from trimtab_agent.shared.manifest.permissions import read_mode
from trimtab_agent.shared.manifest.problems import MANIFEST, Problem
from trimtab_agent.shared.resources import (
    Acl,
    AuthorizedKey,
    CatalogService,
    Command,
    Directory,
    File,
    FullAcl,
    Link,
    PluginResource,
    Resource,
)
from trimtab_agent.shared.ssh_keys import PublicKey, are_known_options, is_private_key, parse_public_key, why_not_a_key
from trimtab_agent.shared.text import did_you_mean, is_one_line, quoted

LONGEST_TIMEOUT = 24 * 3600
LONGEST_KEY_LINE = 16 * 1024
_COMMON = frozenset({"type", "ensure", "requires", "sensitive"})
_GUARDS = ("creates", "unless", "only_if", "on_change")
Common = dict[str, Any]  # the arguments that every resource takes


def read_resource(form: Form, plugin_types: Collection[str]) -> Resource | None:
    """What it returns is fit to use only if no problem was noted. Its path is empty if that was at fault."""
    form.require("type")
    if not (name := form.name("type")):
        return None
    kind = BUILT_IN.get(name) or (_PLUGIN if name in plugin_types else None)
    if kind is None:
        cure = f"use one of {', '.join(BUILT_IN)}, or add a plugin that defines read and write"
        form.refuse("type", f"{quoted(name)} is unknown; {did_you_mean(name, [*BUILT_IN, *plugin_types], cure)}")
        return None
    if kind.keys:
        form.allow_only(kind.keys)
    ensure = form.text("ensure")
    if ensure not in (None, "present", "absent"):
        form.refuse("ensure", "must be present or absent")
    origin = f"{MANIFEST}:{form.pairs.line}"
    return kind.read(form, {"origin": origin, "absent": ensure == "absent", "sensitive": form.flag("sensitive")})


def secret_values(form: Form, resource: Resource) -> list[Node]:
    """What `sensitive` hides: all but the fields that say which thing it is, and whose."""
    shown = BUILT_IN.get(resource.type, _PLUGIN).shown
    return [node for key, node in form.values.items() if key not in shown]


def _path(form: Form) -> str:
    form.require("path")
    return form.path("path")


def _ownership(form: Form) -> dict[str, Any]:
    return {"mode": read_mode(form), "owner": form.account("owner") or None, "group": form.account("group") or None}


def _file(form: Form, common: Common) -> File:
    given = [key for key in ("content", "source", "template") if key in form.values]
    if len(given) > 1:
        form.refuse(given[1], f"cannot be used with {given[0]}; keep one")
    content = form.text("content")
    return File(path=_path(form), content=None if common["absent"] else content, **_ownership(form), **common)


def _directory(form: Form, common: Common) -> Directory:
    recursive = form.flag("recursive")
    if recursive and not common["absent"]:
        form.refuse("recursive", 'only removes a directory with all that it holds; drop it, or add "ensure: absent"')
    return Directory(path=_path(form), recursive=recursive, **_ownership(form), **common)


def _link(form: Form, common: Common) -> Link:
    if not common["absent"]:
        form.require("target")
    return Link(path=_path(form), target=form.name("target", LONGEST_PATH), **common)


def _acl(form: Form, common: Common) -> Acl:
    if not common["absent"]:
        form.require("entries")
    entries = read_entries(form)
    if common["absent"]:
        entries = ()
    is_full = any(entry.startswith(("user::", "group::", "other::")) or entry.endswith("X") for entry in entries)
    return (FullAcl if is_full else Acl)(path=_path(form), entries=entries, **common)


def _authorized_key(form: Form, common: Common) -> AuthorizedKey:
    form.require("user", "key")
    user, target, key = form.account("user"), form.path("target"), _public_key(form)
    options = ",".join(form.texts("options"))
    if options and key.options:
        form.refuse("options", "are also given before the key; keep them in one place")
    options = options or key.options
    if not is_one_line(options) or len(options) > LONGEST_KEY_LINE or not are_known_options(options):
        rule = 'must be ones that sshd knows, on one line with no space after a comma, like no-pty,from="10.0.0.0/8"'
        form.problems.add(form.line("options" if "options" in form.values else "key"), f"the key's options {rule}")
    return AuthorizedKey(
        path=f"{target or '~' + user} {key.fingerprint}" if key.blob and user else "",
        user=user,
        key_type=key.key_type,
        blob=base64.b64encode(key.blob).decode(),
        comment=key.comment,
        options=options,
        target=target,
        purge=form.flag("purge"),
        **common,
    )


def _public_key(form: Form) -> PublicKey:
    if (line := form.text("key")) is not None:
        line = line.strip(" \n")
        if is_private_key(line):
            form.refuse("key", "is a private key; give the .pub file's line instead")
        elif not is_one_line(line.replace("\t", " ")) and parse_public_key(line.partition("\n")[0]):
            form.refuse("key", "must be one line; give each key a resource of its own")
        elif is_one_line(line.replace("\t", " ")) and len(line) <= LONGEST_KEY_LINE and (key := parse_public_key(line)):
            return key
        else:
            form.refuse("key", why_not_a_key(line))
    return PublicKey("", b"")


def _command(form: Form, common: Common) -> Command:
    form.require("name")
    if not common["absent"]:
        form.require("run")
        if not any(guard in form.values and not form.is_empty_list(guard) for guard in _GUARDS):
            form.problems.add(form.pairs.line, f"this command would run every time; add one of {', '.join(_GUARDS)}")
    env = form.text_mapping("env")
    if not all(name and "=" not in name and is_one_line(name) for name in env):
        form.refuse("env", 'has a name that is empty or holds "="; write each as "NAME: value"')
    return Command(
        path=form.name("name"),
        run=_arguments(form, "run"),
        creates=form.path("creates"),
        unless=_arguments(form, "unless"),
        only_if=_arguments(form, "only_if"),
        timeout=_timeout(form),
        user=form.account("user"),
        cwd=form.path("cwd", may_be_root=True) or "/",
        env=env,
        **common,
    )


def _arguments(form: Form, key: str) -> tuple[str, ...]:
    words = form.texts(key)
    if form.is_empty_list(key) or (words and not words[0].strip()):
        form.refuse(key, "is empty; give a shell line, or a list of a program and its arguments")
    return ("/bin/sh", "-c", *words) if isinstance(form.values.get(key), Scalar) else tuple(words)


def _timeout(form: Form) -> float:
    if (text := form.text("timeout")) is None:
        return 60.0
    try:
        seconds = parse_duration(f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= LONGEST_TIMEOUT:
        form.refuse("timeout", "must be seconds or a duration such as 2m, above 0 and up to 24h")
    return seconds


def _catalog_service(form: Form, common: Common) -> CatalogService:
    # Consul's definitions are slow to import, and most manifests have none.
    from trimtab_agent.shared.manifest.service_definitions import read_definition

    own = {key: node for key, node in form.values.items() if key not in _COMMON}
    try:
        service_id, name, definition = read_definition(Pairs(form.pairs.line, own, form.pairs.lines), form.problems)
    except Problem as problem:
        form.problems.add(problem.line, problem.message)
        return CatalogService(path="", name="", **common)
    return CatalogService(path=service_id, name=name, definition=definition, **common)


def _plugin_resource(form: Form, common: Common) -> PluginResource:
    form.require("name")
    properties = {key: plain_json(node) for key, node in form.values.items() if key not in _PLUGIN.shown}
    if not all(0 < len(key) <= 256 and is_one_line(key) for key in properties):
        form.problems.add(form.pairs.line, "a property's name must be one line of 1 to 256 characters")
    return PluginResource(path=form.name("name"), plugin=form.name("type"), properties=properties, **common)


class _Type(NamedTuple):
    read: Callable[[Form, Common], Resource]
    shown: frozenset[str]  # even when it is sensitive
    keys: frozenset[str] = frozenset()  # none, where the reader takes any


def _type(read: Callable[[Form, Common], Resource], shown: str, secret: str = "") -> _Type:
    return _Type(read, _COMMON.union(shown.split()), _COMMON.union(shown.split(), secret.split()))


BUILT_IN = {
    "file": _type(_file, "path source template mode owner group", secret="content"),
    "directory": _type(_directory, "path mode owner group recursive"),
    "link": _type(_link, "path", secret="target"),
    "acl": _type(_acl, "path", secret="entries"),
    "ssh_authorized_key": _type(_authorized_key, "user target purge", secret="key options"),
    "command": _type(_command, "name creates on_change timeout user cwd", secret="run unless only_if env"),
    "catalog_service": _Type(_catalog_service, _COMMON | {"name", "Name", "id", "ID"}),
}
_PLUGIN = _Type(_plugin_resource, _COMMON | {"name"})
