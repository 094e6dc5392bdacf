"""Consul and Nova allow any character in a name. These keep one inert in a terminal, a page, a database and a shell."""

import hashlib
import shlex

from trimtab_agent.shared.text import MAX_NAME


def shown(text: str, longest: int = MAX_NAME) -> str:
    """One printable line. Two long texts that differ still differ when cut short."""
    line = text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    if len(line) <= longest:
        return line
    return f"{line[: longest - 11]}...{hashlib.sha256(line.encode()).hexdigest()[:8]}"


def shell_word(text: str) -> str:
    if text.isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in text.encode(errors="surrogateescape")) + "'"
