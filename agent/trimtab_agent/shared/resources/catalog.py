"""The type catalog_service."""

from typing import Any, Self

from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.manifest.nodes import Pairs
from trimtab_agent.shared.manifest.problems import Problem
from trimtab_agent.shared.resources.base import COMMON_KEYS, Base, Common


class CatalogService(Base, frozen=True, kw_only=True, tag="catalog_service"):
    """Its `path` is the service's ID."""

    name: str
    definition: dict[str, Any] = {}  # as in a service file

    provider = "catalog_service"
    shown_keys = COMMON_KEYS | {"name", "Name", "id", "ID"}
    secret_keys = None
    outlasts_catalog = False

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        # Consul's definitions are slow to import, and most manifests have none.
        from trimtab_agent.shared.manifest.service_definitions import read_definition

        own = {key: node for key, node in form.values.items() if key not in COMMON_KEYS}
        try:
            service_id, name, definition = read_definition(Pairs(form.pairs.line, own, form.pairs.lines), form.problems)
        except Problem as problem:
            form.problems.add(problem.line, problem.message)
            return cls(path="", name="", **common)
        return cls(path=service_id, name=name, definition=definition, **common)
