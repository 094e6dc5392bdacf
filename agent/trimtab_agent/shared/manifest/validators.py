"""How a manifest gives `validate`, and how the file to test gets into that command."""

import re
import shlex
from collections.abc import Sequence

from trimtab_agent.shared.manifest.form import Form

_SHELL = ("/bin/sh", "-c")
_IN_ARGUMENT = re.compile("%%s|%s")
_IN_SHELL_LINE = re.compile("""%%s|'%s'|"%s"|%s""")


def read_validator(form: Form) -> tuple[str, ...]:
    form.refuse_odd_spaces("validate")
    arguments = form.arguments("validate")
    if any(arguments) and not any("%s" in _IN_ARGUMENT.findall(each) for each in arguments):
        form.refuse("validate", 'would not test the new content; write %s for its file, as in "nginx -t -c %s"')
    return arguments


def with_path(validator: Sequence[str], path: str) -> list[str]:
    """%s becomes the path, and %%s a plain %s."""

    def filled(text: str, places: re.Pattern[str], value: str) -> str:
        return places.sub(lambda found: "%s" if found[0] == "%%s" else value, text)

    if tuple(validator[:-1]) == _SHELL:
        return [*_SHELL, filled(validator[-1], _IN_SHELL_LINE, shlex.quote(path))]
    return [filled(each, _IN_ARGUMENT, path) for each in validator]
