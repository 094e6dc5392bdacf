"""The type ssh_authorized_key."""

import base64
from typing import Self

from trimtab_agent.shared.manifest.form import Form
from trimtab_agent.shared.resources.base import COMMON_KEYS, Base, Common
from trimtab_agent.shared.ssh_keys import PublicKey, are_known_options, is_private_key, parse_public_key, why_not_a_key
from trimtab_agent.shared.text import is_one_line

LONGEST_KEY_LINE = 16 * 1024
_OPTIONS_RULE = 'must be ones that sshd knows, on one line with no space after a comma, like no-pty,from="10.0.0.0/8"'


class AuthorizedKey(Base, frozen=True, kw_only=True, tag="ssh_authorized_key"):
    """Its `path` is "FILE SHA256:fingerprint", where FILE is the target or "~user"."""

    user: str
    key_type: str
    blob: str  # in base64
    comment: str = ""
    options: str = ""  # as they stand before the key on its line
    target: str = ""  # empty for ~/.ssh/authorized_keys
    purge: bool = False  # if any key of a file says so, keys that none declares leave that file

    provider = "authorized_keys"
    shown_keys = COMMON_KEYS | {"user", "target", "purge"}
    secret_keys = ("key", "options")
    leftover_message = "It was added, changed or removed, and stays so."

    @classmethod
    def read(cls, form: Form, common: Common) -> Self:
        form.require("user", "key")
        user, target, key = form.account("user"), form.path("target"), _public_key(form)
        options = ",".join(form.texts("options"))
        if options and key.options:
            form.refuse("options", "are also given before the key; keep them in one place")
        options = options or key.options
        if not is_one_line(options) or len(options) > LONGEST_KEY_LINE or not are_known_options(options):
            line = form.line("options" if "options" in form.values else "key")
            form.problems.add(line, f"the key's options {_OPTIONS_RULE}")
        return cls(
            path=f"{target or '~' + user} {key.fingerprint}" if key.blob and user else "",
            user=user,
            key_type=key.key_type,
            blob=base64.b64encode(key.blob).decode(),
            comment=key.comment,
            options=options,
            target=target,
            purge=form.flag("purge"),
            **common,
        )


def _public_key(form: Form) -> PublicKey:
    if (line := form.text("key")) is not None:
        line = line.strip(" \n")
        if is_private_key(line):
            form.refuse("key", "is a private key; give the .pub file's line instead")
        elif not is_one_line(line.replace("\t", " ")) and parse_public_key(line.partition("\n")[0]):
            form.refuse("key", "must be one line; give each key a resource of its own")
        elif is_one_line(line.replace("\t", " ")) and len(line) <= LONGEST_KEY_LINE and (key := parse_public_key(line)):
            return key
        else:
            form.refuse("key", why_not_a_key(line))
    return PublicKey("", b"")
