"""What is wrong with a revision. A message may name a key or a path, but never quotes content or a value."""

import copy
from collections.abc import Iterable

from trimtab_agent.shared.text import one_line

MANIFEST = "site.yaml"
MOST_PROBLEMS = 200


class BadRevision(ValueError):
    def __init__(self, problems: Iterable[str]) -> None:
        self.problems = list(problems)  # each as "FILE:LINE: what, and how to mend it"
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(self.problems)


class Problem(Exception):
    """One fault that ends the reading of a file."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(line, message)
        self.line = line
        self.message = message


def is_manifest(path: str) -> bool:
    return path.endswith((".yaml", ".yml")) and not path.startswith(("files/", "plugins/"))


class Problems:
    """Gathers faults, so that one push shows them all."""

    def __init__(self, *, is_stored: bool = False, main: str = MANIFEST) -> None:
        self.is_stored = is_stored
        self.file = self._main = main  # of a fault that names none
        self._found: dict[tuple[str, int, str], None] = {}  # an alias would repeat its anchor's faults

    def within(self, file: str) -> "Problems":
        """Adds to the same list, for another manifest."""
        view = copy.copy(self)
        view.file = file
        return view

    def add(self, line: int, message: str, file: str = "") -> None:
        self._found[file or self.file, line, message] = None
        if len(self._found) >= MOST_PROBLEMS:
            raise BadRevision([*self.refusal().problems, f"{self._main}:1: there may be more; mend these first"])

    def add_unless_stored(self, line: int, message: str, file: str = "") -> None:
        """For what can be compiled, but is hardly meant. A revision that was once accepted stays readable."""
        if not self.is_stored:
            self.add(line, message, file)

    def refusal(self) -> BadRevision:
        found = sorted(self._found, key=lambda problem: (problem[0] != self._main, *problem[:2]))
        return BadRevision(one_line(f"{file[:1024]}:{line}: {message}") for file, line, message in found)

    def raise_any(self) -> None:
        if self._found:
            raise self.refusal() from None
