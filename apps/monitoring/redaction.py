"""The last guard before a log line is written: a library's words, or a caller's path, may hold a secret."""

import re
from collections.abc import Iterable

MASK = "[hidden]"
_SHORTEST_KNOWN = 6  # a shorter one would mask ordinary words, and so give itself away
_SHAPES = re.compile(
    r"""
      (?<=://)[^/\s]*(?=@)                          # a URL's user and password
    | (?<=[\w/]\?)[\w.%-]+=[^\s'"]*                 # a query string
    | (?<=Bearer\ )[^\s'"]{8,}
    | (?<![\w-])(?:tt[a-z]?|whsec)_[\w.+/=-]{16,}   # tokens, join secrets and webhook secrets
    | (?<=/)[\w-]{32,}(?![\w-]|\.\w)                # a part of a path that is as long as a key
    | (?<=/v1/acl/token/)(?!self\b)[^\s/]+          # a token may have a secret of any shape, and be asked for by it
    """,
    re.VERBOSE,
)


class Redactor:
    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known = sorted({each for each in known if len(each) >= _SHORTEST_KNOWN}, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, MASK)
        return _SHAPES.sub(MASK, text)
