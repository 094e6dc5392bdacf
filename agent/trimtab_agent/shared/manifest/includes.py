"""Reads site.yaml and the manifests that it includes."""

import codecs
from collections.abc import Mapping
from typing import NamedTuple

from trimtab_agent.shared.manifest.composer import Size, compose
from trimtab_agent.shared.manifest.form import Form, normal_path
from trimtab_agent.shared.manifest.globs import Glob, has_wildcard
from trimtab_agent.shared.manifest.layout import LONGEST_NAME
from trimtab_agent.shared.manifest.limits import MOST_INCLUDES
from trimtab_agent.shared.manifest.nodes import Items, Pairs, Scalar
from trimtab_agent.shared.manifest.problems import MANIFEST, Problem, Problems, is_manifest
from trimtab_agent.shared.text import did_you_mean, is_one_line, quoted


class Manifest(NamedTuple):
    path: str
    text: str
    top: Form


def read_manifests(files: Mapping[str, bytes], problems: Problems) -> list[Manifest]:
    """Each once, after those that it includes, so site.yaml is the last. Raises BadRevision if one cannot be read."""
    return _Includer(files, problems).read()


def decode(raw: bytes) -> str:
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


def parse(path: str, raw: bytes, problems: Problems, size: Size) -> Manifest:
    """Raises Problem."""
    text, problems = decode(raw), problems.within(path)
    root = compose(text, problems, size)
    if not isinstance(root, Pairs) or not root.values:
        raise Problem(root.line, 'the manifest must be a mapping; start it with "resources:", or "resources: []"')
    return Manifest(path, text, Form(root, problems))


def included_by(top: Form) -> list[tuple[int, str]]:
    """The line and pattern of each sound entry."""
    if (node := top.values.get("include")) is None:
        return []
    entries = []
    for item in node.items if isinstance(node, Items) else [node]:
        if not isinstance(item, Scalar) or item.is_null:
            top.problems.add(item.line, "include takes a path, or a list of paths, such as [roles/web.yaml]")
        elif fault := _fault(normal_path(item.text)):
            top.problems.add(item.line, f"include {quoted(item.text)} {fault}")
        else:
            entries.append((item.line, normal_path(item.text)))
    return entries


def _fault(pattern: str) -> str:
    if not pattern or not is_one_line(pattern) or len(pattern.encode()) > LONGEST_NAME:
        return f"must be a path of 1 to {LONGEST_NAME} bytes, on one line"
    if pattern.startswith("/") or ".." in pattern.split("/"):
        return f'leaves the folder; give a path from the folder of {MANIFEST}, with no ".."'
    if "\\" in pattern:
        return 'has a backslash; part its folders with "/"'
    if pattern.startswith(("files/", "plugins/")):
        return "is under files/ or plugins/, which hosts can fetch; move it to another folder, such as roles/"
    if not has_wildcard(pattern) and not is_manifest(pattern):
        return "must end in .yaml or .yml; for a whole folder, write FOLDER/*.yaml"
    return ""


class _Includer:
    def __init__(self, files: Mapping[str, bytes], problems: Problems) -> None:
        self._files, self._problems = files, problems
        self._candidates = sorted(path for path in files if is_manifest(path) and path != MANIFEST)
        self._size, self._entries = Size(), 0
        self._chain: list[str] = []
        self._done: dict[str, Manifest] = {}
        self._unreadable: set[str] = set()

    def read(self) -> list[Manifest]:
        self._read(MANIFEST)
        if self._unreadable:  # what refers to its resources would seem to be at fault too
            raise self._problems.refusal()
        for path in self._candidates:
            if path not in self._done:
                self._problems.add(1, "no include names this manifest; include it, or remove it", path)
        return list(self._done.values())

    def _read(self, path: str) -> None:
        try:
            manifest = parse(path, self._files[path], self._problems, self._size)
        except Problem as problem:
            self._problems.add(problem.line, problem.message, path)
            self._unreadable.add(path)
            return
        self._chain.append(path)
        for line, pattern in included_by(manifest.top):
            for other in self._matches(path, line, pattern):
                if other in self._chain:
                    cycle = " -> ".join([*self._chain[self._chain.index(other) :], other])
                    self._problems.add(line, f"the includes go round in a cycle ({cycle}); remove one", path)
                elif other not in self._done and other not in self._unreadable:
                    self._read(other)
        self._done[self._chain.pop()] = manifest

    def _matches(self, path: str, line: int, pattern: str) -> list[str]:
        self._entries += 1
        if self._entries > MOST_INCLUDES:
            self._problems.add(line, f"the manifests have more than {MOST_INCLUDES} includes; use globs", path)
            raise self._problems.refusal()
        if pattern in self._files:
            return [pattern]
        glob = Glob.of(pattern)
        if not (found := [each for each in self._candidates if each != path and glob.matches(each)]):
            what = "matches no other .yaml or .yml file" if has_wildcard(pattern) else "does not exist"
            cure = did_you_mean(pattern, self._candidates, f"give the path from the folder of {MANIFEST}, or remove it")
            self._problems.add(line, f"include {quoted(pattern)} {what}; {cure}", path)
        return found
