import hashlib
from collections.abc import Collection, Iterable
from typing import Any

import msgspec
from django.db import transaction

from apps.core.actor import Actor
from trimtab_agent.shared.consul_import import Batch
from trimtab_agent.shared.documents import parse_json
from trimtab_agent.shared.fields import Fields


class Copier:
    """For one write. Its methods refuse a thing with ValidationError, Refusal or BadInput."""

    shape: type
    at_once = 10  # things in one write

    def __init__(self, batch: Batch, actor: Actor) -> None:
        self.batch, self.actor = batch, actor

    def marks(self, ids: Collection[str]) -> dict[str, str]:
        """Of those that Trimtab has. A thing that is alike in Consul has the same."""
        raise NotImplementedError

    def mark(self, thing: Any) -> str:
        return digest(thing)

    def first_mark(self, id: str) -> str:
        """What a new Trimtab has."""
        return ""

    def check(self, thing: Any) -> None:
        """Refuses what would mean something else here, also if it has been copied before."""

    def idle(self, thing: Any) -> Iterable[str]:
        return ()

    def write(self, id: str, thing: Any) -> None:
        """One that is refused halfway leaves nothing behind."""
        with transaction.atomic():
            self.put(id, thing) if thing else self.delete(id)

    def put(self, id: str, thing: Any) -> None:
        raise NotImplementedError

    def delete(self, id: str) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Writes what `write` has only gathered."""


def digest(thing: object) -> str:
    return hashlib.sha256(msgspec.json.encode(thing, order="sorted")).hexdigest()


def as_fields(thing: object) -> Fields:
    """As the body of a call to Consul's API."""
    return Fields(parse_json(msgspec.json.encode(thing).decode()))
