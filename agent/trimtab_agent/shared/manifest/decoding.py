"""Turns a manifest's or a template's bytes into text with plain line feeds."""

import codecs

from trimtab_agent.shared.manifest.problems import Problem


def decode(raw: bytes) -> str:
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Problem(line, "this is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise Problem(text.count("\n", 0, text.index("\0")) + 1, "this is not UTF-8 text; save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")
