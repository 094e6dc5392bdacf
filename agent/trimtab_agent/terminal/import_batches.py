"""Sends a Consul's contents to the server, so that nothing is made before what it needs, nor deleted before that."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trimtab_agent.shared.consul_import import (
    ANONYMOUS_ID,
    BUILT_IN_POLICIES,
    KINDS,
    LARGEST_BATCH,
    MOST_ITEMS,
    Answer,
    Batch,
    Item,
    Kind,
    Leftover,
    Side,
    Verdict,
)
from trimtab_agent.shared.text import quoted
from trimtab_agent.system import rest_client
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.import_report import Outcome, Report
from trimtab_agent.watch.consul.export.contents import Contents

ROUTE = "consul/copies/"
LARGEST_ITEMS = LARGEST_BATCH // 2


class Copy(NamedTuple):
    label: str = ""
    version: str = ""


Copies = dict[tuple[Kind, str], Copy]


def earlier_copies() -> Copies:
    copies: Copies = {}
    page = 0
    while True:
        answer = rest_client.call(f"{ROUTE}?page_size=1000&page={(page := page + 1)}")[1]
        copies |= {(row["kind"], row["name"]): Copy(row["label"], row["version"]) for row in answer["results"]}
        if not answer["next"]:
            return copies


@dataclass(frozen=True)
class Import:
    contents: Contents
    copies: Copies
    only_keys: str | None
    prune: bool
    prefer: Side | None

    def send(self, *, plan: bool, seen: Report | None = None) -> Report:
        """With `seen`, it replaces or deletes only what is as that plan found it."""
        if self.prune and (lost := self._all_gone()):
            raise CommandFailed(
                f"This Consul has none of the {len(lost):,} things that were copied before, such as the {lost[0]}. "
                "It may be another one, or have lost its data. Nothing was imported or deleted.\n"
                "If they are to go, delete them in Trimtab."
            )
        report = Report(plan, list(self.contents.leftovers), list(self.contents.obstacles))
        marks = {(each.kind, each.id): each.verdict.seen for each in seen.outcomes} if seen else {}
        # Trimtab's name for its datacenter comes with every answer, and there may be nothing to send.
        if (ours := self._call("key", [], plan=True).datacenter) != (theirs := self.contents.datacenter):
            why = f"Trimtab's is {ours}, so whatever asks for {theirs} will fail. Set TRIMTAB_DATACENTER={theirs}."
            told = report.obstacles if self.only_keys is None else report.leftovers
            told.append(Leftover("The datacenter's name", theirs, why))
        if self.only_keys and not (self.contents.items["key"] or self.contents.skipped or self._gone("key")):
            why = "Consul has no key that begins so. Check its spelling."
            report.obstacles.append(Leftover("Prefixes", quoted(self.only_keys), why))
        steps = [(kind, self.contents.items[kind]) for kind in KINDS]
        for kind, items in (*steps, *((kind, self._gone(kind)) for kind in reversed(KINDS))):
            items = [
                replace(e, seen=marks.get((kind, e.id), ""), version=self.copies.get((kind, e.id), Copy()).version)
                for e in items
            ]
            for some in _in_batches(list(self._sendable(kind, items, report))):
                verdicts = self._call(kind, some, plan=plan).verdicts
                report.outcomes += [_outcome(kind, *pair) for pair in zip(some, verdicts, strict=True)]
        return report

    def _copied(self, kind: Kind) -> list[Item]:
        """Earlier, of what this import covers."""
        if self.only_keys is not None and kind != "key":
            return []
        own = ((id, copy) for (of, id), copy in self.copies.items() if of == kind)
        return [Item(id, copy.label) for id, copy in own if id.startswith(self.only_keys or "")]

    def _gone(self, kind: Kind) -> list[Item]:
        known = self.contents.skipped | {(kind, item.id) for item in self.contents.items[kind]}
        return [item for item in self._copied(kind) if (kind, item.id) not in known]

    def _all_gone(self) -> list[str]:
        """Empty if Consul still has any. Random IDs tell two Consuls apart best, so those decide if they can."""
        groups: tuple[tuple[Kind, ...], ...] = (("policy", "role", "token"), ("key", "node"))
        for kinds in groups:
            copied = [(kind, item) for kind in kinds for item in self._copied(kind) if item.id != ANONYMOUS_ID]
            if copied:
                gone = {(kind, item.id) for kind in kinds for item in self._gone(kind)}
                is_lost = all((kind, item.id) in gone for kind, item in copied)
                return [f"{kind} {item.label or item.id}" for kind, item in copied] if is_lost else []
        return []

    def _sendable(self, kind: Kind, items: Sequence[Item], report: Report) -> Iterator[Item]:
        """Without one of its policies, or with an old copy of it, a token could do more than in Consul."""
        labels = {(each.kind, each.id): each.label for each in report.outcomes}
        there = {(each.kind, each.id) for each in report.outcomes if each.is_usable}
        there |= {("policy", id) for id in BUILT_IN_POLICIES}
        for item in items:
            needs: list[tuple[Kind, str]] = [
                ("policy", link.id) for link in getattr(item.thing, "policies", None) or ()
            ]
            needs += [("role", link.id) for link in getattr(item.thing, "roles", None) or ()]
            if missing := next((each for each in needs if each not in there), None):
                why = f"It needs the {missing[0]} {labels.get(missing, missing[1])}, which was not copied."
            elif len(msgspec.json.encode(item)) > LARGEST_ITEMS:
                why = "It is larger than Trimtab's limit."
            else:
                yield item
                continue
            report.outcomes.append(
                _outcome(kind, item, Verdict("refused", why, is_there=(kind, item.id) in self.copies))
            )

    def _call(self, kind: Kind, items: list[Item], *, plan: bool) -> Answer:
        batch = Batch(kind, items, self.contents.datacenter, plan, self.prune, self.prefer)
        try:
            return msgspec.convert(rest_client.call(ROUTE, msgspec.json.encode(batch))[1], Answer)
        except rest_client.CallFailed as error:
            if plan:
                raise
            raise CommandFailed(f"{error}\nA part may have been imported. Run this again for the rest.") from None


def _outcome(kind: Kind, item: Item, verdict: Verdict) -> Outcome:
    return Outcome(kind, item.id, item.label or item.id, verdict)


def _in_batches(items: Sequence[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    size = 0
    for item in items:
        length = len(msgspec.json.encode(item))
        if len(batch) == MOST_ITEMS or size + length > LARGEST_ITEMS:
            yield batch
            batch, size = [], 0
        batch.append(item)
        size += length
    if batch:
        yield batch
