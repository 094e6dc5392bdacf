"""Compiles a revision into one host's catalog."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from trimtab_agent.shared.manifest.budget import Budget
from trimtab_agent.shared.manifest.conflicts import check_conflicts
from trimtab_agent.shared.manifest.problems import Problem, Problems
from trimtab_agent.shared.manifest.secrets import Secrets, values_read
from trimtab_agent.shared.manifest.service_lists import Services
from trimtab_agent.shared.manifest.site import Site
from trimtab_agent.shared.masking import holds
from trimtab_agent.shared.resources import File, Resource


class Subject(msgspec.Struct, frozen=True):
    host: str
    environment: str
    labels: Mapping[str, str] = {}
    facts: Mapping[str, Any] = {}
    variables: Mapping[str, Any] = {}  # the environment's, which override the manifest's


def compile_catalog(
    site: Site, subject: Subject, secrets: Secrets | None = None, services: Services | None = None
) -> tuple[Resource, ...]:
    """Raises BadRevision."""
    problems = Problems()
    matches = {id(declared.match): declared.match for declared in site.declarations}
    selected = {identity for identity, match in matches.items() if match.selects(subject.host, subject.labels)}
    declarations = [declared for declared in site.declarations if id(declared.match) in selected]
    if len(selected) > 1:
        check_conflicts(declarations, problems, lambda _one, _other: True)
    used = [declared.template for declared in declarations if declared.template and not declared.resource.absent]
    contents = _render(site, subject, secrets or Secrets({}), services or Services(), used, problems)
    problems.raise_any()
    return tuple(
        msgspec.structs.replace(declared.resource, content=contents[declared.template])
        if declared.template and isinstance(declared.resource, File) and not declared.resource.absent
        else declared.resource
        for declared in declarations
    )


def secrets_in(catalog: tuple[Resource, ...], secrets: Secrets) -> tuple[str, ...]:
    """The values that compiling put in it. One that a template only tested, or cut up, is not the host's to know."""
    contents = [each.content for each in catalog if isinstance(each, File) and each.sensitive and each.content]
    return tuple(sorted(value for value in values_read(secrets) if any(holds(text, value) for text in contents)))


def files_that_follow(site: Site, catalog: tuple[Resource, ...], services: Services) -> tuple[File, ...]:
    """Those whose templates called services() as the catalog was compiled."""
    keys = {each.resource.key for each in site.declarations if each.template in services.readers}
    return tuple(each for each in catalog if isinstance(each, File) and each.key in keys and not each.absent)


def _render(
    site: Site, subject: Subject, secrets: Secrets, services: Services, paths: list[str], problems: Problems
) -> dict[str, str]:
    context = {
        "facts": dict(subject.facts),
        "labels": dict(subject.labels),
        "vars": site.variables_for(subject.host, subject.labels) | dict(subject.variables),
        "host": subject.host,
        "environment": subject.environment,
    }
    contents, budget = {}, Budget()
    for path, uses in Counter(paths).items():
        try:
            function = services.function_for(path, subject.environment)
            contents[path] = site.templates[path].render(context, secrets, function, budget, uses)
        except Problem as problem:
            problems.add(problem.line, problem.message, path)
            if budget.is_spent:
                break
    return contents
