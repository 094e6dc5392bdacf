"""The variables of a run from a file, typed as a manifest's are."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.shared.documents import decode
from trimtab_agent.shared.manifest.composer import Size, compose
from trimtab_agent.shared.manifest.nodes import Pairs, Scalar, plain_json, scalar_value
from trimtab_agent.shared.manifest.problems import BadRevision, Problem, Problems
from trimtab_agent.shared.tree import BadInput


def gather(files: Iterable[Path], pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """A later one wins, and a pair wins over any file."""
    variables = {name: value for path in files for name, value in _read(path).items()}
    return variables | {name: text and scalar_value(Scalar(1, text, True, 0, 0)) for name, text in pairs}


def _read(path: Path) -> dict[str, Any]:
    problems = Problems()
    try:
        root = compose(decode(path.read_bytes()).replace("\r\n", "\n"), problems, Size())
        problems.raise_any()
    except OSError as error:
        raise CannotRun(f"Cannot read {path}: {error.strerror}.") from None
    except BadInput as error:
        raise CannotRun(f"{path}: {error}") from None
    except Problem as problem:
        raise CannotRun(f"{path}:{problem.line}: {problem.message}") from None
    except BadRevision as error:
        raise CannotRun("\n".join(f"{path}:{each.partition(':')[2]}" for each in error.problems)) from None
    if not isinstance(root, Pairs):
        raise CannotRun(f'{path}:{root.line}: variables must be a mapping; write each as "name: value"')
    return plain_json(root)
