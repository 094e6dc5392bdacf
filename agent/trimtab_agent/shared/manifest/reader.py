"""Reads a revision, and refuses it with every fault that can be found without knowing a host."""

import hashlib
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from trimtab_agent.shared.abilities import FIRST_TYPES
from trimtab_agent.shared.manifest import trees
from trimtab_agent.shared.manifest.conflicts import check_conflicts
from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.manifest.includes import Manifest, decode, read_manifests
from trimtab_agent.shared.manifest.layout import LONGEST_NAME, check_layout, file_named
from trimtab_agent.shared.manifest.limits import MIB, MOST_TEMPLATE_BYTES, MOST_TREE_MEMBERS, check_sizes
from trimtab_agent.shared.manifest.nodes import Scalar, plain_json
from trimtab_agent.shared.manifest.permissions import read_mode
from trimtab_agent.shared.manifest.plugins import PluginType, resource_type
from trimtab_agent.shared.manifest.problems import MANIFEST, BadRevision, Problem, Problems
from trimtab_agent.shared.manifest.redaction import ManifestText
from trimtab_agent.shared.manifest.references import resolve_references
from trimtab_agent.shared.manifest.site import Declaration, Match, Site
from trimtab_agent.shared.resources import BUILT_IN, Directory, File, PluginResource, Resource
from trimtab_agent.shared.text import did_you_mean, quoted

if TYPE_CHECKING:
    from trimtab_agent.shared.manifest.templates import Template


def read_site(files: Mapping[str, bytes], *, is_stored: bool = False) -> Site:
    """Raises BadRevision."""
    try:
        return _read_site(files, Problems(is_stored=is_stored), has_engine_keys=True)
    except BadRevision:
        if not is_stored:
            raise
    # It was accepted while `on_change` and `timeout` were properties for every plugin, with any value.
    return _read_site(files, Problems(is_stored=True), has_engine_keys=False)


def _read_site(files: Mapping[str, bytes], problems: Problems, has_engine_keys: bool) -> Site:
    sound = check_layout(files, problems)
    if not check_sizes({path: len(content) for path, content in files.items()}, problems) or MANIFEST not in files:
        raise problems.refusal()
    return _Reader({path: files[path] for path in sorted(sound)}, problems, has_engine_keys).read()


def files_used_by(top: Form) -> dict[str, int]:
    """The line where a manifest first uses each file or folder under files/."""
    lines: dict[str, int] = {}
    for form in (form for holder in (top, *top.forms("groups")) for form in holder.forms("resources")):
        for key in ("source", "template"):
            if isinstance(node := form.values.get(key), Scalar) and (path := file_named(node.text)):
                lines.setdefault(path, form.line(key))
    return lines


def _read_match(group: Form) -> Match:
    group.require("match")
    form = group.form("match")
    if "facts" in form.values:
        form.refuse("facts", "are a host's own word, so they cannot select a group; match on name or labels")
    else:
        form.allow_only(("name", "labels"))
    if form.is_empty_list("name"):
        form.refuse("name", "is an empty list, which no host matches; add a name, or remove the group")
    names = tuple(name.lower() for name in form.texts("name"))
    return Match(names or ("*",), form.text_mapping("labels"))


def _read_resource(form: Form, plugin_types: Mapping[str, PluginType]) -> Resource | None:
    """What it returns is fit to use only if no problem was noted. Its path is empty if that was at fault."""
    form.require("type")
    if not (name := form.name("type")):
        return None
    kind = PluginResource if name in plugin_types else BUILT_IN.get(name)
    if kind is None:
        cure = f"use one of {', '.join(BUILT_IN)}, or add a plugin that defines read and write"
        form.refuse("type", f"{quoted(name)} is unknown; {did_you_mean(name, [*BUILT_IN, *plugin_types], cure)}")
        return None
    if kind.secret_keys is not None:
        form.allow_only(kind.shown_keys.union(kind.secret_keys))
    ensure = form.text("ensure")
    if ensure not in (None, "present", "absent"):
        form.refuse("ensure", "must be present or absent")
    origin = f"{form.problems.file}:{form.pairs.line}"
    resource = kind.read(form, {"origin": origin, "absent": ensure == "absent", "sensitive": form.flag("sensitive")})
    return _with_engine_keys(resource, form, plugin_types[name]) if isinstance(resource, PluginResource) else resource


def _with_engine_keys(resource: PluginResource, form: Form, plugin: PluginType) -> PluginResource:
    given = plugin.engine_keys & form.values.keys()
    return replace(
        resource,
        properties={name: value for name, value in resource.properties.items() if name not in given},
        timeout=form.timeout() if "timeout" in given else None,
        has_refresh=plugin.has_refresh and "on_change" in given,
    )


def _surely_meet(one: Match, other: Match) -> bool:
    return one is other or one.covers(other) or other.covers(one)


class _Reader:
    def __init__(self, files: Mapping[str, bytes], problems: Problems, has_engine_keys: bool) -> None:
        self._files = files
        self._problems = problems
        self._folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
        self._has_engine_keys = has_engine_keys
        self._plugin_types: dict[str, PluginType] = {}
        self._tree_members = 0
        self._digests: dict[str, str] = {}
        self._templates: dict[str, Template] = {}
        self._template_sizes: dict[str, int] = {}
        self._secret_files: set[str] = set()
        self._texts: dict[str, ManifestText] = {}
        self._group_variables: list[tuple[Match, dict[str, Any]]] = []

    def read(self) -> Site:
        plugins = self._read_plugins()
        manifests = read_manifests(self._files, self._problems)
        variables: dict[str, Any] = {}
        for path, text, top in manifests:
            top.allow_only(("include", "variables", "resources", "groups"))
            own = top.form("variables").pairs
            self._texts[path] = ManifestText(text, [own], [], [])
            variables |= plain_json(own)
        declarations = self._read_declarations(manifests)
        check_conflicts(declarations, self._problems, _surely_meet)
        self._problems.raise_any()
        self._note_secret_defaults(declarations)
        return Site(
            declarations=tuple(declarations),
            variables=variables,
            group_variables=tuple(self._group_variables),
            templates=self._templates,
            sources={digest: path for path, digest in self._digests.items()},
            plugins=plugins,
            manifests=self._texts,
            secret_files=frozenset(self._secret_files),
        )

    def _read_plugins(self) -> dict[str, str]:
        digests = {}
        for path, source in self._files.items():
            folder, _, file_name = path.partition("/")
            if folder != "plugins":
                continue
            name = file_name.removesuffix(".py")
            digests[file_name] = hashlib.sha256(source).hexdigest()
            try:
                if found := resource_type(name, source):
                    self._plugin_types[name] = found if self._has_engine_keys else PluginType(frozenset())
            except Problem as problem:
                self._problems.add(problem.line, problem.message, path)
                if name not in FIRST_TYPES:
                    self._plugin_types[name] = PluginType(frozenset())  # its resources are not at fault
        return digests

    def _read_declarations(self, manifests: list[Manifest]) -> list[Declaration]:
        everyone = Match()
        holders = [(each.top, everyone) for each in manifests]
        holders += [(group, self._read_group(group)) for each in manifests for group in each.top.forms("groups")]
        read: list[tuple[Declaration, Form | None]] = []
        for holder, match in holders:
            for form in holder.forms("resources"):
                if declared := self._declare(form, match):
                    read += [(declared, form), *((member, None) for member in self._members(declared, form))]
        return [declared for declared in resolve_references(read, everyone) if declared.resource.path]

    def _read_group(self, group: Form) -> Match:
        group.allow_only(("match", "variables", "resources"))
        match = _read_match(group)
        if "variables" in group.values:
            own = group.form("variables").pairs
            self._texts[group.problems.file].variables.append(own)
            self._group_variables.append((match, plain_json(own)))
        else:
            group.require("resources")
        return match

    def _declare(self, form: Form, match: Match) -> Declaration | None:
        if (resource := _read_resource(form, self._plugin_types)) is None:
            return None
        hideable = [node for key, node in form.values.items() if key not in resource.shown_keys]
        text = self._texts[form.problems.file]
        text.hideable.append((resource.key, hideable))
        if resource.sensitive:
            text.secrets.extend(hideable)
        template = ""
        if isinstance(resource, File):
            source, template = self._used_file(form, "source"), self._used_file(form, "template")
            if resource.sensitive:
                self._secret_files.update(filter(None, (source, template)))
            if template:
                self._read_template(template)
            if template in self._templates and self._templates[template].secret_keys:
                resource = replace(resource, sensitive=True)
            if source and not resource.absent:
                resource = replace(resource, source=self._digest(source))
        return Declaration(resource, form.pairs.line, match, template, form.problems.file)

    def _members(self, declared: Declaration, form: Form) -> list[Declaration]:
        top = declared.resource
        if not isinstance(top, Directory):
            return []
        file_mode, folder = read_mode(form, "file_mode"), self._used_file(form, "source", is_folder=True)
        if not folder or not top.path or top.absent:
            return []
        paths = [path for path in self._files if path.startswith(f"{folder}/")]
        if top.sensitive:
            self._secret_files.update(paths)
        digests = {path.removeprefix(f"{folder}/"): self._digest(path) for path in paths}
        try:
            members = trees.members(top, digests, file_mode, form.line("source"))
        except Problem as problem:
            form.problems.add(problem.line, problem.message)
            return []
        self._tree_members += len(members)
        if self._tree_members > MOST_TREE_MEMBERS:
            form.refuse("source", f"brings all directories' sources over {MOST_TREE_MEMBERS} paths; use a package")
            raise self._problems.refusal()
        return [replace(declared, resource=member, tree=top.path) for member in members]

    def _used_file(self, form: Form, key: str, is_folder: bool = False) -> str:
        if not (name := form.name(key, LONGEST_NAME)):
            return ""
        path = file_named(name)
        if path is None:
            form.refuse(key, 'must stay inside files/; give a path relative to that folder, with no ".."')
        elif path in (self._files if is_folder else self._folders):
            found, kind = ("a file", "file") if is_folder else ("a folder", "directory")
            form.refuse(key, f"{quoted(path)} is {found}; use it as the source of the type {kind}")
        elif path not in (known := self._folders if is_folder else self._files):
            names = [other.removeprefix("files/") for other in sorted(known) if other.startswith("files/")]
            cure = did_you_mean(name, names, "add that folder, with a file in it" if is_folder else "add that file")
            if path.startswith("files/files/"):
                cure = 'drop the leading "files/", as the path is relative to that folder'
            form.refuse(key, f"{quoted(path)} is not in the revision; {cure}")
        else:
            return path
        return ""

    def _digest(self, path: str) -> str:
        if path not in self._digests:
            self._digests[path] = hashlib.sha256(self._files[path]).hexdigest()
        return self._digests[path]

    def _read_template(self, path: str) -> None:
        # Importing Jinja takes longer than reading a thousand resources.
        from trimtab_agent.shared.manifest.templates import Template

        if path in self._template_sizes:
            return
        self._template_sizes[path] = len(self._files[path])
        try:
            if sum(self._template_sizes.values()) > MOST_TEMPLATE_BYTES:
                raise Problem(1, f"the templates are over {MOST_TEMPLATE_BYTES // MIB} MiB in all; use source for some")
            self._templates[path] = Template(decode(self._files[path]), is_stored=self._problems.is_stored)
        except Problem as problem:
            self._problems.add(problem.line, problem.message, path)

    def _note_secret_defaults(self, declarations: list[Declaration]) -> None:
        paths = {declared.template for declared in declarations if declared.template and declared.resource.sensitive}
        for text in self._texts.values():
            text.secrets.extend(
                node
                for variables in text.variables
                for name, node in variables.values.items()
                if any(self._templates[path].may_read_variable(name) for path in paths)
            )
