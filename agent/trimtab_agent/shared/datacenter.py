"""A site is one datacenter. The server is told its name, and tells the agents."""

from collections.abc import Iterable

from trimtab_agent.shared.text import quoted
from trimtab_agent.shared.tree import BadInput

DEFAULT_DATACENTER = "dc1"


def require_datacenter(query: Iterable[tuple[str, str]], datacenter: str) -> None:
    """Agent and server each do this once, for every call under /v1/."""
    for key, value in query:
        if key == "dc":
            refuse_another(value, datacenter)


def refuse_another(named: str, datacenter: str) -> None:
    if named not in ("", datacenter):  # Consul's clients look for the first four words
        raise BadInput(
            f"No path to datacenter: dc {quoted(named)} is not supported by Trimtab, which has one: {datacenter}"
        )
