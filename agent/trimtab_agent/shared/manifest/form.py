"""Typed access to one YAML mapping. A bad field is noted and read as missing, so that reading goes on."""

import re
from collections.abc import Collection

from trimtab_agent.shared.durations import parse_duration
from trimtab_agent.shared.manifest.limits import LONGEST_PATH, LONGEST_TIMEOUT
from trimtab_agent.shared.manifest.nodes import Items, Node, Pairs, Scalar
from trimtab_agent.shared.manifest.problems import Problems
from trimtab_agent.shared.text import MAX_NAME, ODD_SPACES, did_you_mean, is_one_line, lookalike

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def normal_path(path: str) -> str:
    return "/" * path.startswith("/") + "/".join(part for part in path.split("/") if part not in ("", "."))


class Form:
    def __init__(self, pairs: Pairs, problems: Problems) -> None:
        self.pairs = pairs
        self.values = pairs.values
        self.problems = problems

    def line(self, key: str) -> int:
        return self.pairs.lines.get(key, self.pairs.line)

    def refuse(self, key: str, problem: str) -> None:
        self.problems.add(self.line(key), f"{key} {problem}")

    def allow_only(self, keys: Collection[str]) -> None:
        for key in self.values:
            if key not in keys:
                described = self.pairs.describe_key(key)
                stray = "quote text that holds a comma or a colon, and " if described == "key" else ""
                cure = did_you_mean(key, keys, f"{stray}use only {', '.join(sorted(keys))}")
                self.problems.add(self.line(key), f"unknown {described}; {cure}")

    def require(self, *keys: str) -> None:
        for key in keys:
            if key not in self.values:
                self.refuse(key, "is missing; add it")

    def _text_of(self, key: str, node: Node) -> str | None:
        if not isinstance(node, Scalar):
            self.refuse(key, 'must be text; put quotes around text that starts with "[" or "{", or holds ": "')
        elif node.is_null:
            self.refuse(key, "has no value; give one, in quotes if it is empty, or leave the key out")
        else:
            return node.text
        return None

    def text(self, key: str) -> str | None:
        node = self.values.get(key)
        return None if node is None else self._text_of(key, node)

    def name(self, key: str, longest: int = MAX_NAME) -> str:
        text = self.text(key)
        if text is None:
            return ""
        if not text.strip() or not is_one_line(text) or len(text.encode()) > longest:
            self.refuse(key, f"must be one line of 1 to {longest} bytes, with no control character")
            return ""
        return text

    def account(self, key: str) -> str:
        name = self.name(key)
        if "/" in name or ":" in name or name != name.strip() or name in (".", "..") or name.startswith("-"):
            self.refuse(key, 'must be one name or number, with no "/" or ":"')
            return ""
        return name

    def path(self, key: str, *, may_be_root: bool = False) -> str:
        if not (text := self.name(key, LONGEST_PATH)):
            return ""
        path = normal_path(text)
        if not path.startswith("/"):
            self.refuse(key, 'must be absolute; start it with "/"')
        elif "/../" in f"{path}/":
            self.refuse(key, 'must not hold ".."; write the path out')
        elif path == "/" and not may_be_root:
            self.refuse(key, 'must name something below "/"')
        elif any(len(part) > 255 for part in path.encode().split(b"/")):
            self.refuse(key, "has a part longer than 255 bytes; shorten it")
        else:
            return path
        return ""

    def flag(self, key: str) -> bool:
        text = self.text(key)
        if text is not None and text.lower() not in _FLAGS:
            self.refuse(key, "must be true or false")
        return text is not None and _FLAGS.get(text.lower(), False)

    def texts(self, key: str) -> list[str]:
        """One, or a list."""
        if (node := self.values.get(key)) is None:
            return []
        texts = [self._text_of(key, item) for item in (node.items if isinstance(node, Items) else [node])]
        return [text for text in texts if text is not None]

    def arguments(self, key: str) -> tuple[str, ...]:
        """A shell line, or a list of a program and its arguments."""
        words = self.texts(key)
        if self.is_empty_list(key) or (words and not words[0].strip()):
            self.refuse(key, "is empty; give a shell line, or a list of a program and its arguments")
        return ("/bin/sh", "-c", *words) if isinstance(self.values.get(key), Scalar) else tuple(words)

    def timeout(self) -> float:
        if (text := self.text("timeout")) is None:
            return 60.0
        try:
            seconds = parse_duration(f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text)
        except ValueError:
            seconds = 0
        if not 0 < seconds <= LONGEST_TIMEOUT:
            self.refuse("timeout", "must be seconds or a duration such as 2m, above 0 and up to 24h")
        return seconds

    def refuse_odd_spaces(self, key: str) -> None:
        """For text that a program on the host splits into words."""
        node = self.values.get(key)
        if isinstance(node, Scalar) and node.plain and (found := re.search(f"[{ODD_SPACES}]", node.text)):
            self.problems.add(node.line, f"{lookalike(found[0])}, or put the text in quotes if it is meant")

    def is_empty_list(self, key: str) -> bool:
        node = self.values.get(key)
        return isinstance(node, Items) and not node.items

    def text_mapping(self, key: str) -> dict[str, str]:
        texts = {}
        for name, node in self.form(key).values.items():
            if isinstance(node, Scalar) and not node.is_null:
                texts[name] = node.text
            else:
                self.problems.add(node.line, f'each entry of {key} must be "name: text"; put the text in quotes')
        return texts

    def form(self, key: str) -> "Form":
        node = self.values.get(key)
        if isinstance(node, Pairs):
            return Form(node, self.problems)
        if node is not None:
            self.refuse(key, "must be a mapping, such as {key: value}, or {} for none")
        return Form(Pairs(self.line(key), {}, {}), self.problems)

    def forms(self, key: str) -> list["Form"]:
        node = self.values.get(key)
        if not isinstance(node, Items):
            if node is not None:
                self.refuse(key, 'must be a list; start each item with "- ", or write [] for none')
            return []
        for item in node.items:
            if not isinstance(item, Pairs):
                self.problems.add(item.line, f'each item of {key} must be a mapping of "key: value" pairs')
        return [Form(item, self.problems) for item in node.items if isinstance(item, Pairs)]
