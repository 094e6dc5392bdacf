"""Reads and writes a file's lines, and finds or removes those that the records know only by a keyed hash."""

from collections.abc import Collection

from trimtab_agent.config.engine import backups, drafts
from trimtab_agent.config.engine.attributes import attributes_of
from trimtab_agent.config.engine.node import FILE, Node, digest_of
from trimtab_agent.config.engine.records import Draft, Records, Trace
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.engine.text_lines import TextLines
from trimtab_agent.config.engine.walk import split, walk
from trimtab_agent.shared.resources import Line

LINE = "line"
LARGEST_FILE = 16 * 2**20
_MARK = "text "


def lines_of(node: Node) -> TextLines:
    """What is not a file has none."""
    content = node.read(LARGEST_FILE + 1) if node.kind == FILE else b""
    if len(content) > LARGEST_FILE:
        raise Failed(f"{node.path} is larger than {LARGEST_FILE // 2**20} MiB, which is too large to edit by lines.")
    if b"\0" in content:
        raise Failed(f"{node.path} is binary or UTF-16, so it cannot be edited by lines.")
    return TextLines(content)


def put_edited(run: Run, path: str, node: Node, draft: Draft, content: bytes, *, keep_backup: bool = True) -> None:
    """A run's edits of one file share a backup, or those of many lines would push out the file as it was found."""
    if keep_backup and run.edited.get(path) != node.digest():
        backups.keep_node(run.setting.backups, path, node)
    node.require_unchanged()
    drafts.put_file(node, draft.name, [content], attributes_of(node.descriptor))
    if keep_backup:
        run.edited[path] = digest_of(content)


def mark_of(records: Records, text: str) -> str:
    """Stands for a line in a trace's `properties`."""
    return _MARK + records.seal(text.encode(errors="surrogateescape"))


def marks_in(trace: Trace) -> list[str]:
    """None for a plugin's resource, even if that plugin is called line."""
    return [each for each in trace.properties if each.startswith(_MARK)] if trace.type == LINE else []


def holds_any(records: Records, path: str, marks: Collection[str]) -> bool:
    parent, name = split(path)
    try:
        with walk(parent) as folder, Node(folder, name) as node:
            return any(mark_of(records, text) in marks for text in lines_of(node).texts)
    except (Failed, OSError):  # there is no telling
        return True


def remove_marked(run: Run, trace: Trace, *, keep_backup: bool) -> bool:
    """Whether any went, or in noop would. Those that the catalog declares stay."""
    declared = {
        each.line
        for each in run.catalog.values()
        if isinstance(each, Line) and each.path == trace.path and not each.absent
    }
    marks, (parent, name) = marks_in(trace), split(trace.path)
    with walk(parent) as folder, Node(folder, name) as node:
        lines = lines_of(node)
        removed = [
            index
            for index, text in enumerate(lines.texts)
            if text not in declared and mark_of(run.records, text) in marks
        ]
        if removed and not run.setting.noop:
            draft = Draft(parent, drafts.draft_name())
            # A service that was reloaded for its making has to be reloaded for its removal.
            run.records.announce({}, [key for key in trace.listeners if key in run.catalog], draft)
            put_edited(run, trace.path, node, draft, lines.edited(removed), keep_backup=keep_backup)
    return bool(removed)
