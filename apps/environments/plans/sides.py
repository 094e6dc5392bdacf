"""The two sides of a plan: a folder, and a stored rollout. Each compiles catalogs without any secret's value."""

import functools
import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from apps.environments.models import HostConfig
from apps.environments.plans.withheld import Withheld
from trimtab_agent.shared.manifest.compiler import Subject, compile_catalog
from trimtab_agent.shared.manifest.problems import Problem
from trimtab_agent.shared.manifest.sandbox import MissingValue
from trimtab_agent.shared.manifest.secrets import Secrets
from trimtab_agent.shared.manifest.service_lists import Instance, Query, Services
from trimtab_agent.shared.manifest.site import Site
from trimtab_agent.shared.manifest.templates import Template
from trimtab_agent.shared.resources import Resource

_OFFERS_FACTS = re.compile(rb"^def\s+facts\b", re.MULTILINE)


class Rendering(NamedTuple):
    """What became of one template on one host."""

    template: str  # its path in the revision
    inputs: str  # alike on both sides only if the real results are
    is_exact: bool  # it was rendered, and with no stand-in
    problem: str  # why it was not rendered
    is_secret_in_folder: bool  # if the file is sensitive: it is marked so, or reads a manifest's variable


@dataclass
class Catalog:
    side: "Side"
    resources: dict[str, Resource] = field(default_factory=dict)  # by key, in the order of a run
    renderings: dict[str, Rendering] = field(default_factory=dict)  # by the file's key


@dataclass(eq=False)
class Side:
    site: Site | None  # None for a host that has no revision
    files: Mapping[str, str]  # each path's SHA-256
    read: Callable[[str], bytes]  # by SHA-256
    variables: Mapping[str, Any] = field(default_factory=dict)
    secrets: Mapping[str, Any] = field(default_factory=dict)
    marked_later: Collection[str] = ()  # the keys of resources that a later rollout made sensitive
    is_on_trial: bool = False

    @classmethod
    def of_folder(cls, site: Site, files: Mapping[str, bytes], **values: Any) -> "Side":
        digests = {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}
        return cls(site, digests, {digests[path]: content for path, content in files.items()}.__getitem__, **values)

    @functools.cached_property
    def plugins(self) -> dict[str, str]:
        return {path: digest for path, digest in self.files.items() if path.startswith("plugins/")}

    @functools.cached_property
    def fact_plugins(self) -> set[str]:
        return {digest for digest in self.plugins.values() if _OFFERS_FACTS.search(self.read(digest))}

    def compile(
        self, config: HostConfig, lists: Callable[[Query], list[Instance]], replacing: "Side | None" = None
    ) -> Catalog:
        """Raises BadRevision. Only a side that is `replacing` another does so for a template's fault."""
        if self.site is None:
            return Catalog(self)
        host, site = config.host, self.site
        templates = {path: _Observed(path, each, self, replacing) for path, each in site.templates.items()}
        subject = Subject(host.name, host.environment.name, host.labels, config.facts, self.variables)
        observed = replace(site, templates=cast(dict[str, Template], templates))
        resources = compile_catalog(observed, subject, Secrets(self.secrets), Services(lists))
        renderings = {
            each.resource.key: rendering
            for each in site.declarations
            if each.template
            and not each.resource.absent
            and (rendering := templates[each.template].rendering)
            and each.match.selects(host.name, host.labels)
        }
        return Catalog(self, {each.key: each for each in resources}, renderings)


class _Observed:
    """A template that notes how it fared, and fails only where a real run is sure to."""

    def __init__(self, path: str, template: Template, side: Side, replacing: Side | None) -> None:
        self._path, self._template, self._side, self._replacing = path, template, side, replacing
        self.rendering: Rendering | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._template, name)

    def render(self, context: Mapping[str, Any], *rest: Any) -> str:
        side, template = self._side, self._template
        variables = {name: value for name, value in context["vars"].items() if template.may_read_variable(name)}
        secrets = {key: side.secrets[key] for key in sorted(template.secret_keys) if key in side.secrets}
        has_stand_ins = any(isinstance(value, Withheld) for value in (*variables.values(), *secrets.values()))
        text = problem = ""
        try:
            text = template.render(context, *rest)
        except Problem as error:
            if self._is_sure(error, context, has_stand_ins):
                raise
            problem = f"{self._path}:{error.line}: {error.message}"
            if self._lacks_new_fact(error, context):
                problem = f"{self._path}:{error.line}: this reads a fact that a new or changed plugin may add"
        inputs = json.dumps([side.files[self._path], sorted(variables.items()), secrets], default=_as_json)
        is_secret_in_folder = bool(variables.keys() - side.variables.keys()) or (
            side.site is not None and self._path in side.site.secret_files
        )
        self.rendering = Rendering(self._path, inputs, not (has_stand_ins or problem), problem, is_secret_in_folder)
        return text

    def _is_sure(self, error: Problem, context: Mapping[str, Any], has_stand_ins: bool) -> bool:
        if self._replacing is None or self._lacks_new_fact(error, context):
            return False
        cause = error.__context__
        return not has_stand_ins or (isinstance(cause, MissingValue) and isinstance(cause.name, str))

    def _lacks_new_fact(self, error: Problem, context: Mapping[str, Any]) -> bool:
        """The stored facts are from the plugins that the host has now."""
        cause = error.__context__
        return (
            self._replacing is not None
            and isinstance(cause, MissingValue)
            and _is_within(cause.holder, context["facts"])
            and not self._side.fact_plugins <= set(self._replacing.plugins.values())
        )


def _is_within(part: object, whole: object) -> bool:
    return part is whole or (isinstance(whole, dict) and any(_is_within(part, each) for each in whole.values()))


def _as_json(value: object) -> object:
    return {"withheld": repr(value)}
