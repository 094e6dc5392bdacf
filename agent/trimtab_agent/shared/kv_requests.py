"""Reads a call to /v1/kv/. Agent and server both do it here."""

import functools
import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

from trimtab_agent.shared.consul_answers import LONGEST_URL_KEPT
from trimtab_agent.shared.consul_reads import parse_blocking
from trimtab_agent.shared.kv import MAX_NUMBER, Operation, Reach, Scope, Verb, check_key
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.shared.unsupported import Query, refuse_parameters

_PUT_VERBS = {"cas": Verb.CAS, "acquire": Verb.LOCK, "release": Verb.UNLOCK}
_DELETE_VERBS = {"cas": Verb.DELETE_CAS, "recurse": Verb.DELETE_TREE}


@dataclass(frozen=True)
class KeyRead:
    scope: Scope
    separator: str = ""
    raw: bool = False
    index: int = 0  # answer once the scope's index is above this
    wait: float = 0
    consistent: bool = False


def key_read_at(key: str, raw_query: str) -> KeyRead:
    """A repeated one is parsed once."""
    return (_read_once if len(key) + len(raw_query) <= LONGEST_URL_KEPT else _read)(key, raw_query)


def _read(key: str, raw_query: str) -> KeyRead:
    query = parse_qsl(raw_query, keep_blank_values=True)
    refuse_parameters(query, ("recurse", "keys", "raw", "separator", "seperator"))  # Consul takes both spellings
    given = dict(query)
    if "stale" in given and "consistent" in given:
        raise BadInput("stale and consistent cannot be used together")
    reach = Reach.NAMES if "keys" in given else Reach.TREE if "recurse" in given else Reach.KEY
    key = _without_empty_folders(key)  # where Consul's redirect leads
    check_key(key, is_prefix=reach is not Reach.KEY)
    separator = given.get("separator", given.get("seperator", "")) if reach is Reach.NAMES else ""
    raw = "raw" in given and reach is Reach.KEY
    return KeyRead(Scope(reach, key), separator, raw, *parse_blocking(query), "consistent" in given)


_read_once = functools.lru_cache(maxsize=1024)(_read)


def parse_write(method: str, key: str, query: Query, body: bytes) -> Operation:
    """Of a PUT or a DELETE."""
    verbs, plain = (_PUT_VERBS, Verb.SET) if method == "PUT" else (_DELETE_VERBS, Verb.DELETE)
    refuse_parameters(query, (*verbs, "flags") if method == "PUT" else verbs)
    given = dict(query)
    if len(chosen := [name for name in verbs if name in given]) > 1:
        raise BadInput(f"Conflicting flags: {' and '.join(chosen)} cannot be used together")
    if given.get("recurse", "").lower() in ("0", "f", "false", "no", "none"):
        raise BadInput("recurse takes no value, and Consul would delete the whole tree. Leave it out to delete one key")
    if key != _without_empty_folders(key):
        raise BadInput("a key in a URL cannot begin with a slash, or have two in a row")
    return Operation(
        verbs[chosen[0]] if chosen else plain,
        key,
        body if method == "PUT" else b"",
        _number("flags", given.get("flags", "0")),
        _number("cas", given.get("cas", "0")),
        given.get("acquire") or given.get("release", ""),
    )


def _without_empty_folders(key: str) -> str:
    if {".", ".."} & set(key.split("/")):  # proxies and HTTP clients would take it for another key
        raise BadInput('a key in a URL cannot have "." or ".." between its slashes')
    return re.sub("//+", "/", key).removeprefix("/")


def _number(name: str, text: str) -> int:
    if not re.fullmatch("[0-9]{1,20}", text) or int(text) > MAX_NUMBER:
        raise BadInput(f"{name} must be a whole number from 0 to {MAX_NUMBER}")
    return int(text)
