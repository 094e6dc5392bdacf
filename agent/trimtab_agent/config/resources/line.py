"""The type line. All else in its file stays as it is."""

import re

from trimtab_agent.config.engine import drafts
from trimtab_agent.config.engine.accounts import user_id
from trimtab_agent.config.engine.events import Change
from trimtab_agent.config.engine.line_files import lines_of, put_edited
from trimtab_agent.config.engine.node import ABSENT, FILE, LINK, Node
from trimtab_agent.config.engine.records import Draft
from trimtab_agent.config.engine.setting import Failed, Missing
from trimtab_agent.config.engine.step import ENSURE, PRESENT, Step, Values
from trimtab_agent.config.engine.text_lines import TextLines
from trimtab_agent.config.engine.walk import NotADirectory, split
from trimtab_agent.config.resources.validation import require_valid
from trimtab_agent.shared.resources import File, Line

MOST_SHOWN = 20


def apply(step: Step, resource: Line) -> None:
    wishes = {ENSURE: ABSENT} if resource.absent else {ENSURE: PRESENT, "line": resource.line}
    parent, name = split(resource.path)
    try:
        folder = step.run.folder(parent)
    except NotADirectory:
        if not resource.absent:
            raise
        step.settle(wishes, wishes)
        return
    with Node(folder, name) as node:
        lines = _read(resource, node)
        claimed = _claimed(resource, lines)
        if not step.compare(wishes, _values(resource, lines, claimed)):
            return
        if node.kind == ABSENT:
            cure = "Declare it above this line, as a file with no content."
            raise Missing(f"{resource.path} does not exist. {cure}", resource.path)
        _change(step, resource, node, wishes, lines, claimed)
    if step.has_begun:
        with Node(folder, name) as node:
            lines = _read(resource, node)
            step.verify(wishes, _values(resource, lines, _claimed(resource, lines)))


def _read(resource: Line, node: Node) -> TextLines:
    if node.kind == LINK:
        target = node.target()
        raise Missing(f"{resource.path} is a link to {target}. Give this line the file's own path.", resource.path)
    if node.kind not in (FILE, ABSENT):
        raise Missing(f"{resource.path} is a {node.kind}, and only a file has lines.", resource.path)
    return lines_of(node)


def _claimed(resource: Line, lines: TextLines) -> list[int]:
    pattern = re.compile(resource.match) if resource.match else None
    return [
        index
        for index, text in enumerate(lines.texts)
        if (resource.line and text == resource.line) or (pattern and pattern.search(text))
    ]


def _values(resource: Line, lines: TextLines, claimed: list[int]) -> Values:
    if not claimed:
        return {ENSURE: ABSENT}
    if len(claimed) == 1 or not resource.match:  # a line such as "}" may well be there twice
        return {ENSURE: PRESENT, "line": lines.shown(claimed[0])}
    return {ENSURE: PRESENT, "line": [lines.shown(index) for index in claimed[:MOST_SHOWN]]}


def _change(step: Step, resource: Line, node: Node, wishes: Values, lines: TextLines, claimed: list[int]) -> None:
    _require_no_rival(step, resource, {lines.texts[index] for index in claimed})
    removed, put = claimed, None
    if not resource.absent:
        exact = [index for index in claimed if lines.texts[index] == resource.line]
        place = (exact or claimed or [len(lines.texts)])[0]
        removed, put = [index for index in claimed if index != place], None if exact else (place, resource.line)
        if resource.sensitive:
            _require_fit_for_secret(step, resource, node)
    _describe(step.changes[0], lines.diff(removed, put), len(claimed), resource.absent)
    content = lines.edited(removed, put)
    require_valid(step, node, resource.validate, content)
    draft = Draft(split(resource.path)[0], drafts.draft_name())
    if step.begin(wishes, draft):
        put_edited(step.run, resource.path, node, draft, content)


def _describe(change: Change, diff: str, matches: int, is_absent: bool) -> None:
    change.diff = diff
    if matches > 1:
        change.message = f"{matches} lines match, and {'none' if is_absent else 'only one'} is kept."


def _require_no_rival(step: Step, resource: Line, texts: set[str]) -> None:
    """Here and not at a push, so that the server never runs a manifest's regular expression."""
    for other in step.run.catalog.values():
        if isinstance(other, Line) and other.path == resource.path and other.key != resource.key:
            takes_theirs = not other.absent and other.line in texts and (resource.absent or other.line != resource.line)
            loses_its_own = not resource.absent and (other.absent or other.line != resource.line)
            if takes_theirs or (loses_its_own and _claimed(other, TextLines(resource.line.encode()))):
                raise Failed(f"This line and the one at {other.origin} would each undo the other. Narrow the match.")


def _require_fit_for_secret(step: Step, resource: Line, node: Node) -> None:
    file = step.run.catalog.get(f"file:{resource.path}")
    is_vouched_for = (
        isinstance(file, File)
        and file.owner is not None
        and file.mode is not None
        and (
            step.run.setting.noop
            or (step.run.id_of(user_id, file.owner), file.mode) == (node.status.st_uid, node.status.st_mode & 0o7777)
        )
    )
    if not node.folder.sheltered and not is_vouched_for:
        raise Failed(
            f"Another user could have planted {resource.path}, so no sensitive line is put in it. "
            "Declare it above this line, as a file with an owner and a mode."
        )
    if node.status.st_mode & 0o004:
        step.run.warn(f"Every user can read {resource.path}, which is given a sensitive line.")
