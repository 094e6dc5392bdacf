"""Stores the news of one round of one cluster."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec
from django.conf import settings

from apps.consul import ledger
from apps.consul.membership import departed, follow_census, forget
from apps.consul.models import Cluster, Node, Push
from apps.consul.rounds import Finished, News, Visit
from apps.core.batches import batches
from apps.core.changes import writing
from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Look, Trouble
from trimtab_agent.watch.consul.census import Census
from trimtab_agent.watch.consul.client import Unreadable
from trimtab_agent.watch.text import shown

T = TypeVar("T")
NODES_IN_A_WRITE = 50  # a large cluster must not keep every other writer waiting
NO_ADDRESS = "No address of its API is known, and its host pushes no view of it."
HAS_FAILED = "The member has failed."


class Recorder:
    def __init__(self, cluster: Cluster, began: float) -> None:
        self._cluster = cluster
        self._began = began  # uptime
        self._observed: set[str] = set()
        self._troubled_pushers: set[int] = set()  # hosts
        self._spare: dict[str, Visit] = {}  # from a second address, so that a node does not swap between them
        self._fruitless: list[Visit] = []  # held back, since another address may yet lead to the same node

    def record(self, batch: Sequence[News]) -> None:
        for news in batch:
            if isinstance(news, Census):
                self._take_census(news)
            elif isinstance(news, Unreadable):
                self._write(self._note_reading, shown(str(news), looks.LONGEST_ID), "")
        self._write_in_batches(self._take_visits, [news for news in batch if isinstance(news, Visit)])
        if isinstance(batch[-1], Finished):
            self._finish(batch[-1])

    @writing()
    def _write(self, change: Callable[..., None], *arguments: object) -> None:
        """Does nothing if the cluster has been removed or edited since the round began."""
        if cluster := Cluster.objects.filter(pk=self._cluster.pk, edition=self._cluster.edition).first():
            self._cluster = cluster
            self._troubled_pushers = set(Push.objects.exclude(suspicions="").values_list("sender__host", flat=True))
            change(*arguments)

    def _write_in_batches(self, change: Callable[[Sequence[T]], None], items: Sequence[T]) -> None:
        for batch in batches(items, NODES_IN_A_WRITE):
            self._write(change, batch)

    def _take_census(self, census: Census) -> None:
        self._write_in_batches(lambda some: follow_census(self._cluster, census, some, self._began), census.residents)
        self._write_in_batches(self._forget, departed(self._cluster, census))
        self._write(self._note_reading, "", census.gap)  # last, so that no old state of a node counts as read

    def _forget(self, keys: Sequence[int]) -> None:
        for node in Node.objects.filter(pk__in=keys).select_related("agent__host"):
            forget(node, f"it left the Consul cluster {self._cluster}")

    def _note_reading(self, problem: str, gap: str) -> None:
        seen = [Trouble(looks.UNSEEN)] if problem or gap else []
        self._advance(seen, lambda trouble: not trouble.address, problem=problem, gap=gap)

    def _advance(self, seen: list[Trouble], would_show: Callable[[Trouble], bool], **values: object) -> None:
        now, period = self._began, settings.HEARTBEAT_SECONDS
        self._cluster.keep(ledger.advance(self._cluster.ledger, seen, would_show, now, period), self._began, **values)

    def _take_visits(self, visits: Sequence[Visit]) -> None:
        names = [shown(visit.look.node) for visit in visits]
        nodes = {node.name: node for node in self._cluster.nodes.filter(name__in=names).select_related("agent")}
        for name, visit in zip(names, visits, strict=True):
            if visit.look.coverage == looks.UNOBSERVED or name not in nodes:
                self._fruitless.append(visit)
            elif nodes[name].url != visit.target.url and nodes[name].url in self._cluster.addresses:
                self._spare[name] = visit
            elif name not in self._observed:
                self._observed.add(name)
                self._store(nodes[name], visit.look, visit.target.url)

    def _finish(self, end: Finished) -> None:
        nodes = {node.name: node for node in self._cluster.nodes.all()}
        by_url = {node.url: node for node in nodes.values()}
        failures, astray = {}, []
        for visit in self._fruitless:
            if node := _node_behind(visit, nodes, by_url):
                failures[node.name] = visit
            else:
                why = visit.look.why or f"{visit.target.url} leads to {shown(visit.look.node)}, which is no member."
                astray.append(Trouble(looks.UNSEEN, note=shown(why, looks.LONGEST_ID), address=visit.target.url))
        untried = {target.url for target in end.untried if not target.expected}
        put_off = {shown(target.expected) for target in end.untried}
        self._write(self._advance, astray, lambda trouble: bool(trouble.address) and trouble.address not in untried)
        settled, visits = put_off | self._observed, failures | self._spare

        def store_the_best(names: Sequence[str]) -> None:
            for node in self._cluster.nodes.filter(name__in=names).select_related("agent"):
                if best := visits.get(node.name):
                    self._store(node, best.look, best.target.url)
                else:
                    self._store(node, Look(looks.UNOBSERVED, NO_ADDRESS), "")

        members = (node for node in nodes.values() if node.state != Node.State.EXTERNAL and node.url not in untried)
        self._write_in_batches(store_the_best, [node.name for node in members if node.name not in settled])

    def _store(self, node: Node, look: Look, url: str) -> None:
        if look.coverage == looks.UNOBSERVED and node.state == Node.State.FAILED:
            # That is a finding of its own, and must not turn into another as the member returns.
            kept = [each for each in node.ledger if each.trouble.kind != looks.UNSEEN]
            node.keep(kept, self._began, coverage=look.coverage, why=HAS_FAILED, url=url)
            return
        if url and look.why.startswith(url):  # so that nodes with the same trouble can be counted together
            look = msgspec.structs.replace(look, why="The agent" + look.why.removeprefix(url))
        pushes: Iterable[Push] = ()
        if node.agent and node.agent.host_id in self._troubled_pushers:
            pushes = Push.objects.filter(sender__host=node.agent.host_id, node_id=node.node_id)
        # Failing checks come from the census, which also covers the nodes that cannot be reached.
        node.store_look(look, looks.DIFFERENCES, self._began, pushes, url=url)


def _node_behind(visit: Visit, nodes: dict[str, Node], by_url: dict[str, Node]) -> Node | None:
    if visit.target.expected:
        return nodes.get(shown(visit.target.expected))
    if not visit.look.node:
        return by_url.get(visit.target.url)
    node = nodes.get(shown(visit.look.node))
    return node if node and node.node_id in ("", shown(visit.look.node_id)) else None
