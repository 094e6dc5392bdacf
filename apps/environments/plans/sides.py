"""The two sides of a plan: a folder, and a stored rollout. Each compiles catalogs without any secret's value."""

import functools
import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from apps.environments.models import HostConfig
from apps.environments.plans.withheld import Withheld
from trimtab_agent.shared.manifest.compiler import Subject, compile_catalog, files_that_follow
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

    template: Template
    digest: str  # of the template
    is_marked: bool  # a resource with `sensitive: true` uses it
    is_exact: bool  # it was rendered, and with no stand-in
    problem: str  # why it was not rendered


@dataclass
class Catalog:
    side: "Side"
    resources: dict[str, Resource] = field(default_factory=dict)  # by key, in the order of a run
    renderings: dict[str, Rendering] = field(default_factory=dict)  # by the file's key
    variables: Mapping[str, Any] = field(default_factory=dict)
    following: tuple[Resource, ...] = ()  # the files whose templates call services()

    @functools.cached_property
    def secret_variables(self) -> list[str]:
        """Those from the manifest that a sensitive template may read."""
        own = self.variables.keys() - self.side.variables.keys()
        return [name for name in own if any(each.may_read_variable(name) for each in self.side.sensitive_templates)]


@dataclass(eq=False)
class Side:
    site: Site | None  # None for a host that has no revision
    files: Mapping[str, str]  # each path's SHA-256
    read: Callable[[str], bytes]  # by SHA-256
    variables: Mapping[str, Any] = field(default_factory=dict)
    secrets: Mapping[str, Any] = field(default_factory=dict)
    marked_elsewhere: Collection[str] = ()  # the keys of resources whose values another revision made sensitive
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

    @functools.cached_property
    def sensitive_templates(self) -> set[Template]:
        if (site := self.site) is None:
            return set()
        return {
            site.templates[each.template] for each in site.declarations if each.template and each.resource.sensitive
        }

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
        services = Services(lists)
        resources = compile_catalog(observed, subject, Secrets(self.secrets), services)
        renderings = {
            each.resource.key: rendering
            for each in site.declarations
            if each.template
            and not each.resource.absent
            and (rendering := templates[each.template].rendering)
            and each.match.selects(host.name, host.labels)
        }
        variables = site.variables_for(host.name, host.labels) | dict(self.variables)
        following = files_that_follow(site, resources, services)
        return Catalog(self, {each.key: each for each in resources}, renderings, variables, following)


class _Observed:
    """A template that notes how it fared, and fails only where a real run is sure to."""

    def __init__(self, path: str, template: Template, side: Side, replacing: Side | None) -> None:
        self._path, self._template, self._side, self._replacing = path, template, side, replacing
        self.rendering: Rendering | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._template, name)

    def render(self, context: Mapping[str, Any], *rest: Any) -> str:
        side, template = self._side, self._template
        withheld = (name for name, value in side.variables.items() if isinstance(value, Withheld))
        has_stand_ins = any(map(template.may_read_variable, withheld)) or any(
            key in side.secrets for key in template.secret_keys
        )
        text = problem = ""
        try:
            text = template.render(context, *rest)
        except Problem as error:
            if self._is_sure(error, context, has_stand_ins):
                raise
            problem = f"{self._path}:{error.line}: {error.message}"
            if self._lacks_new_fact(error, context):
                problem = f"{self._path}:{error.line}: this reads a fact that a new or changed plugin may add"
        is_marked = side.site is not None and self._path in side.site.secret_files
        self.rendering = Rendering(template, side.files[self._path], is_marked, not (has_stand_ins or problem), problem)
        return text

    def _is_sure(self, error: Problem, context: Mapping[str, Any], has_stand_ins: bool) -> bool:
        if self._replacing is None or self._lacks_new_fact(error, context):
            return False
        cause = error.__context__
        return not has_stand_ins or (isinstance(cause, MissingValue) and self._template.mentions(cause.name))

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
