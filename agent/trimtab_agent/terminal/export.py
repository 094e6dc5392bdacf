"""`trimtab export`: writes the server's settings as YAML that stays the same until they change."""

import argparse
import re
import sys
from typing import Any
from urllib.parse import urlencode

import yaml

from trimtab_agent.shared.settings_file import AMBIGUOUS, FOOTER, HEADER, LARGEST_FILE, TOO_LARGE
from trimtab_agent.shared.text import is_one_line, lookalike
from trimtab_agent.system import rest_client
from trimtab_agent.terminal.screen import complain, print_json

_TAG = "tag:yaml.org,2002:"


def run(arguments: argparse.Namespace) -> int:
    """Returns the exit status."""
    answer = rest_client.call(f"settings/?{urlencode({'section': arguments.sections}, doseq=True)}")[1]
    if arguments.json:
        print_json(answer["settings"])
    else:
        content = as_yaml(answer["settings"]).encode()
        sys.stdout.buffer.write(content)  # UTF-8 and line feeds, whatever the locale
        if len(content) > LARGEST_FILE:
            complain(f"For apply, {TOO_LARGE}.")
    for note in answer["notes"]:
        complain(note)
    return 0


def as_yaml(settings: dict[str, Any]) -> str:
    text = yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
    spaced = re.sub(r"^(?=\w)", "\n", text, flags=re.MULTILINE)
    return f"{HEADER}\n{spaced}\n{FOOTER}\n"


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        """Lists are indented under their keys, as people and formatters write them."""
        super().increase_indent(flow, False)


def _text(dumper: _Dumper, text: str) -> yaml.ScalarNode:
    """Several lines stay several, so that a change to one is a diff of one."""
    needs_escapes = lookalike(text) or not is_one_line(text.replace("\n", "")) or text.endswith("\n\n") or text == "\n"
    return dumper.represent_scalar(f"{_TAG}str", text, '"' if needs_escapes else "|" if "\n" in text else None)


_Dumper.add_representer(str, _text)
_Dumper.add_representer(float, lambda dumper, number: dumper.represent_scalar(f"{_TAG}float", repr(number)))
_Dumper.add_implicit_resolver(f"{_TAG}float", AMBIGUOUS, None)  # so that such text gets quotes
