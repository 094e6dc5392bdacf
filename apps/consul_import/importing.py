"""Takes in one batch of an import, in short writes. A plan does the same, and takes each write back."""

from collections.abc import Sequence
from typing import Any

import msgspec
from django.core.exceptions import ValidationError
from django.db import transaction

from apps.consul_import.kinds import acls, keys, nodes
from apps.consul_import.kinds.base import Copier
from apps.consul_import.merging import Marks, decide
from apps.consul_import.models import Copy, outward
from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.batches import batches
from apps.core.changes import writing
from apps.core.errors import Refusal
from trimtab_agent.shared.consul_import import WRITES, Batch, Item, Kind, Verdict
from trimtab_agent.shared.tree import BadInput

COPIERS: dict[Kind, type[Copier]] = {
    "policy": acls.Policies,
    "role": acls.Roles,
    "token": acls.Tokens,
    "key": keys.Keys,
    "node": nodes.Nodes,
}


def take_in(batch: Batch, *, actor: Actor) -> list[Verdict]:
    actor.require(Role.ADMIN)
    kind = COPIERS[batch.kind]
    try:
        items = [msgspec.structs.replace(e, thing=msgspec.convert(e.thing, kind.shape | None)) for e in batch.items]
    except msgspec.ValidationError as error:
        raise Refusal(f"That is no {batch.kind}: {error}.") from None
    if len({item.id for item in items}) < len(items):
        raise Refusal("An ID comes twice.")
    verdicts = []
    for some in batches(items, kind.at_once):
        with transaction.atomic():
            with writing():
                verdicts += _Write(kind(batch, actor), some).run()
            transaction.set_rollback(batch.plan)
    return verdicts


class _Write:
    def __init__(self, copier: Copier, items: Sequence[Item]) -> None:
        self._copier, self._batch, self._items = copier, copier.batch, items
        self._ids = [item.id for item in items]
        self._copies = Copy.objects.filter(kind=self._batch.kind)
        self._ours = copier.marks(self._ids)
        self._theirs = {item.id: copier.mark(item.thing) for item in items if item.thing}
        self._then = {e.name: Marks(e.in_consul, e.in_trimtab) for e in self._copies.filter(name__in=self._ids)}

    def run(self) -> list[Verdict]:
        verdicts = [self._take(item) for item in self._items]
        if not self._batch.plan:
            self._copier.finish()
            self._remember(verdicts)
            self._audit(verdicts)
        return verdicts

    def _now(self, item: Item) -> Marks:
        return Marks(self._theirs.get(item.id, ""), self._ours.get(item.id, ""))

    def _last(self, item: Item) -> Marks:
        return self._then.get(item.id) or Marks("", self._copier.first_mark(item.id))

    def _take(self, item: Item) -> Verdict:
        now = self._now(item)
        action, why = decide(now, self._last(item), prune=self._batch.prune, prefer=self._batch.prefer)
        seen = outward(now.trimtab or "none")
        try:
            if action in WRITES and item.seen not in ("", seen):
                return Verdict("conflict", "changed in Trimtab since you were asked", bool(now.trimtab))
            if action in WRITES and item.version not in (None, outward(self._last(item).consul)):
                raise Refusal("Another import has copied it meanwhile, and may have read it later. Run this again.")
            if item.thing:
                self._copier.check(item.thing)
            if action in WRITES:
                self._copier.write(item.id, item.thing)
            idle = tuple(self._copier.idle(item.thing)) if item.thing else ()
        except (ValidationError, Refusal, BadInput) as error:
            return Verdict("refused", _in_words(error), bool(now.trimtab))
        is_there = action != "delete" if action in WRITES else bool(now.trimtab)
        return Verdict(action, why, is_there, idle, seen)

    def _remember(self, verdicts: Sequence[Verdict]) -> None:
        has_written = any(verdict.action in WRITES for verdict in verdicts)
        ours = self._copier.marks(self._ids) if has_written else self._ours
        copies, forgotten = [], []
        for item, verdict in zip(self._items, verdicts, strict=True):
            if verdict.action in ("conflict", "refused", "gone"):
                continue
            # What is kept goes on counting as changed here, so that Consul's next change does not replace it.
            mine = self._last(item).trimtab if verdict.action == "kept" else ours.get(item.id, "")
            marks = Marks(self._now(item).consul, mine)
            if not marks.consul:
                forgotten.append(item.id)
            elif marks != self._then.get(item.id):
                fields = {"label": item.label, "in_consul": marks.consul, "in_trimtab": marks.trimtab}
                copies.append(Copy(kind=self._batch.kind, name=item.id, **fields))
        self._copies.filter(name__in=forgotten).delete()
        renewed = ["label", "in_consul", "in_trimtab"]
        Copy.objects.bulk_create(copies, update_conflicts=True, update_fields=renewed, unique_fields=["kind", "name"])

    def _audit(self, verdicts: Sequence[Verdict]) -> None:
        done: dict[str, Any] = {}
        for item, verdict in zip(self._items, verdicts, strict=True):
            if verdict.action in WRITES:
                done.setdefault(verdict.action, []).append(item.label or item.id)
        if done:
            audit.record(self._copier.actor, "consul.import", self._batch.datacenter, kind=self._batch.kind, **done)


def _in_words(error: Exception) -> str:
    words = " ".join(getattr(error, "messages", [str(error)]))
    return words[:1].upper() + words[1:] + ("" if words.endswith((".", "?")) else ".")
