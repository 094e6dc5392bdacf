"""Reads a revision, and refuses it with every fault that can be found without knowing a host."""

import codecs
import hashlib
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trimtab_agent.shared.manifest.composer import compose
from trimtab_agent.shared.manifest.conflicts import check_conflicts
from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.manifest.layout import LONGEST_NAME, check_layout, file_named
from trimtab_agent.shared.manifest.limits import MIB, MOST_TEMPLATE_BYTES, check_sizes
from trimtab_agent.shared.manifest.nodes import Node, Pairs, Scalar, plain_json
from trimtab_agent.shared.manifest.plugins import is_resource_type
from trimtab_agent.shared.manifest.problems import MANIFEST, BadRevision, Problem, Problems
from trimtab_agent.shared.manifest.redaction import ManifestText
from trimtab_agent.shared.manifest.references import resolve_references
from trimtab_agent.shared.manifest.site import Declaration, Match, Site
from trimtab_agent.shared.resources import BUILT_IN, File, PluginResource, Resource
from trimtab_agent.shared.text import did_you_mean, quoted

if TYPE_CHECKING:
    from trimtab_agent.shared.manifest.templates import Template


def read_site(files: Mapping[str, bytes], *, is_stored: bool = False) -> Site:
    """Raises BadRevision."""
    problems = Problems(is_stored=is_stored)
    sound = check_layout(files, problems)
    if not check_sizes({path: len(content) for path, content in files.items()}, problems) or MANIFEST not in files:
        raise problems.refusal()
    return _Reader({path: files[path] for path in sorted(sound)}, problems).read()


def lines_by_file(manifest: bytes) -> dict[str, int]:
    """Where the manifest first uses each file of the revision, as far as it can be read."""
    lines: dict[str, int] = {}
    try:
        top = _top_level(_decode(manifest), Problems(is_stored=True))
        for form in (form for holder in (top, *top.forms("groups")) for form in holder.forms("resources")):
            for key in ("source", "template"):
                if isinstance(node := form.values.get(key), Scalar) and (path := file_named(node.text)):
                    lines.setdefault(path, form.line(key))
    except (Problem, BadRevision):
        return {}
    return lines


def _decode(raw: bytes) -> str:
    """A manifest's or a template's text, with plain line feeds."""
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Problem(line, "this is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise Problem(text.count("\n", 0, text.index("\0")) + 1, "this is not UTF-8 text; save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _top_level(text: str, problems: Problems) -> Form:
    root = compose(text, problems)
    if not isinstance(root, Pairs) or not root.values:
        raise Problem(root.line, 'the manifest must be a mapping; start it with "resources:", or "resources: []"')
    return Form(root, problems)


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


def _read_resource(form: Form, plugin_types: Collection[str]) -> Resource | None:
    """What it returns is fit to use only if no problem was noted. Its path is empty if that was at fault."""
    form.require("type")
    if not (name := form.name("type")):
        return None
    kind = BUILT_IN.get(name) or (PluginResource if name in plugin_types else None)
    if kind is None:
        cure = f"use one of {', '.join(BUILT_IN)}, or add a plugin that defines read and write"
        form.refuse("type", f"{quoted(name)} is unknown; {did_you_mean(name, [*BUILT_IN, *plugin_types], cure)}")
        return None
    if kind.secret_keys is not None:
        form.allow_only(kind.shown_keys.union(kind.secret_keys))
    ensure = form.text("ensure")
    if ensure not in (None, "present", "absent"):
        form.refuse("ensure", "must be present or absent")
    origin = f"{MANIFEST}:{form.pairs.line}"
    return kind.read(form, {"origin": origin, "absent": ensure == "absent", "sensitive": form.flag("sensitive")})


def _surely_meet(one: Match, other: Match) -> bool:
    return one is other or one.covers(other) or other.covers(one)


class _Reader:
    def __init__(self, files: Mapping[str, bytes], problems: Problems) -> None:
        self._files = files
        self._problems = problems
        self._plugin_types: set[str] = set()
        self._digests: dict[str, str] = {}
        self._templates: dict[str, Template] = {}
        self._template_sizes: dict[str, int] = {}
        self._secret_files: set[str] = set()
        self._secrets: list[Node] = []
        self._hideable: list[tuple[str, list[Node]]] = []

    def read(self) -> Site:
        plugins = self._read_plugins()
        try:
            text = _decode(self._files[MANIFEST])
            top = _top_level(text, self._problems)
        except Problem as problem:
            self._problems.add(problem.line, problem.message)
            raise self._problems.refusal() from None
        top.allow_only(("variables", "resources", "groups"))
        variables = top.form("variables")
        declarations = self._read_declarations(top)
        check_conflicts(declarations, self._problems, _surely_meet)
        self._problems.raise_any()
        secrets = self._secrets + self._secret_defaults(variables, declarations)
        return Site(
            declarations=tuple(declarations),
            variables=plain_json(variables.pairs),
            templates=self._templates,
            sources={digest: path for path, digest in self._digests.items()},
            plugins=plugins,
            manifest=ManifestText(text, variables.pairs, self._hideable, secrets),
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
                if is_resource_type(name, source):
                    self._plugin_types.add(name)
            except Problem as problem:
                self._problems.add(problem.line, problem.message, path)
                self._plugin_types.add(name)  # its resources are not at fault
        return digests

    def _read_declarations(self, top: Form) -> list[Declaration]:
        everyone = Match()
        holders = [(top, everyone)]
        for group in top.forms("groups"):
            group.allow_only(("match", "resources"))
            group.require("resources")
            holders.append((group, _read_match(group)))
        read = [
            (declared, form)
            for holder, match in holders
            for form in holder.forms("resources")
            if (declared := self._declare(form, match))
        ]
        return [declared for declared in resolve_references(read, everyone) if declared.resource.path]

    def _declare(self, form: Form, match: Match) -> Declaration | None:
        if (resource := _read_resource(form, self._plugin_types)) is None:
            return None
        hideable = [node for key, node in form.values.items() if key not in resource.shown_keys]
        self._hideable.append((resource.key, hideable))
        if resource.sensitive:
            self._secrets += hideable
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
        return Declaration(resource, form.pairs.line, match, template)

    def _used_file(self, form: Form, key: str) -> str:
        if not (name := form.name(key, LONGEST_NAME)):
            return ""
        path = file_named(name)
        if path is None:
            form.refuse(key, 'must stay inside files/; give a path relative to that folder, with no ".."')
        elif path not in self._files:
            names = [other.removeprefix("files/") for other in self._files if other.startswith("files/")]
            cure = did_you_mean(name, names, "add that file")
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
            self._templates[path] = Template(_decode(self._files[path]), is_stored=self._problems.is_stored)
        except Problem as problem:
            self._problems.add(problem.line, problem.message, path)

    def _secret_defaults(self, variables: Form, declarations: list[Declaration]) -> list[Node]:
        paths = {declared.template for declared in declarations if declared.template and declared.resource.sensitive}
        return [
            node
            for name, node in variables.values.items()
            if any(self._templates[path].may_read_variable(name) for path in paths)
        ]
