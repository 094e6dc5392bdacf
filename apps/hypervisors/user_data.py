"""Catches what would make cloud-init pass over user data, because a guest that has done so looks well from outside."""

import re

import yaml
from django.core.exceptions import ValidationError

from trimtab_agent.shared.text import ODD_SPACES, lookalike

_HEADER = re.compile(r"\s*#cloud-config\s", re.IGNORECASE)
_OTHER_HEADER = re.compile(
    r"\s*(#cloud-|#include|#part-handler|#ps1|## *template:|content-type:|mime-version:|from )", re.IGNORECASE
)
_SIGN_OF_CLOUD_CONFIG = re.compile(
    r"^(#[^\w\n]{0,9}cloud.config\s|(bootcmd|chpasswd|packages|runcmd|ssh_authorized_keys|users|write_files):)",
    re.MULTILINE,
)
_ODD_INDENT = re.compile(rf"^ *(?:-|[\w.-]+:)?[{ODD_SPACES}]")
_DEEPEST = 100


def clean_user_data(text: str) -> str:
    """As the guest is to get it. No message quotes it: it often holds passwords."""
    text = text.removeprefix("\ufeff")
    if text.lstrip().startswith("#!"):
        # The kernel wants those two characters first, and takes a CR for part of the program's name.
        text = text.lstrip()
        return text.replace("\r\n", "\n") if text.partition("\n")[0].endswith("\r") else text
    if _HEADER.match(text):
        _check_yaml(text)
    elif not _OTHER_HEADER.match(text) and _SIGN_OF_CLOUD_CONFIG.search(text):
        raise _refusal(1, 'cloud-init would ignore all of it; make this line exactly "#cloud-config"')
    return text


def _check_yaml(text: str) -> None:
    lines, depth = text.split("\n"), 0
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            number = event.start_mark.line + 1 if event.start_mark else 1
            if depth > _DEEPEST:  # the parser's time grows with the square of the depth
                raise _refusal(number, f"this is nested more than {_DEEPEST} levels deep")
            is_plain = isinstance(event, yaml.ScalarEvent) and not event.style
            if is_plain and (odd := _ODD_INDENT.match("".join(lines[number - 1 : number]))):
                raise _refusal(number, lookalike(odd[0]))
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line + 1 if error.problem_mark else 1
        for near in (number, number - 1):  # the parser may notice only on the next line
            if cause := lookalike("".join(lines[near - 1 : near])):
                raise _refusal(near, cause) from None
        cure = "check the indentation, brackets and quotes"
        raise _refusal(number, f"this is not valid YAML ({error.problem}); {cure}") from None
    except yaml.YAMLError:
        raise ValidationError({"user_data": "This holds a control character, which YAML forbids."}) from None


def _refusal(line: int, cause: str) -> ValidationError:
    return ValidationError({"user_data": f"Line {line}: {cause}."})
