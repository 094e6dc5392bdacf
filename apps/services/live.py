"""The catalog in the gateway's memory: Consul's reads, and the services' sections of an agent's poll."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from apps.access import usage
from apps.access.live import LiveTokens
from apps.access.models import TOKEN_TOPIC
from apps.core.asgi import Reply, Request
from apps.core.limits import Places
from apps.core.live import ChangeFeed, KeyedCache, TopicCache
from apps.services.models import DIGEST_TOPIC, ORDERS_TOPIC, HostReport, digest_topic, orders_topic
from apps.services.reconcile import orders_for_each
from apps.services.slices import load_slice
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rights
from trimtab_agent.shared.consul_answers import Answers
from trimtab_agent.shared.consul_reads import Read, read_headers
from trimtab_agent.shared.credentials import consul_secret, digest_of, sha256

_digest_of_proof = lru_cache(maxsize=20_000)(sha256)  # each poll names the same tokens as the last


class _Loaded(Answers):
    def sent_to(self, readers: Sequence[Rights]) -> msgspec.Raw:
        """Most watchers may read it all, and those share one encoding."""
        if any(self._is_open_to(rights) for rights in readers):
            return self._whole
        return msgspec.Raw(msgspec.json.encode(self.slice.visible_to(readers)))

    def _is_open_to(self, rights: Rights) -> bool:
        if self.slice.tenants:  # such a slice holds nothing else
            return all(rights.may_read("tenant", name) for name in self.slice.tenants)
        return rights.may_read_all("node") and all(rights.may_read("service", name) for name in self._names)

    @cached_property
    def _names(self) -> set[str]:
        return {*self.slice.tags, *(listed.service.name for listed in self.slice.services)}

    @cached_property
    def _whole(self) -> msgspec.Raw:
        return msgspec.Raw(msgspec.json.encode(self.slice))


class LiveCatalog:
    def __init__(
        self, feed: ChangeFeed, tokens: LiveTokens, blocking_reads: Places, blind_seconds: Callable[[], float | None]
    ) -> None:
        self._blind_seconds = blind_seconds
        self._feed = feed
        self._tokens = tokens
        self._blocking_reads = blocking_reads
        self._slices = TopicCache(feed, lambda topic: _Loaded(load_slice(topic)), size=20_000)
        self._orders = KeyedCache(feed, ORDERS_TOPIC, _load_orders)
        self._digests = KeyedCache(feed, DIGEST_TOPIC, _load_digests)

    async def load_all(self) -> None:
        """What every heartbeat and poll needs. Slices and orders are loaded only for an agent that lacks them."""
        await self._digests.load_ahead(HostReport.objects.values_list("host", flat=True))
        await self._tokens.load_all()

    async def read(self, read: Read, request: Request) -> Reply:
        digest, topic = digest_of(consul_secret(dict(request.query), request.headers)), read.question.topic
        if read.consistent:
            await self._feed.catch_up()
        deadline = time.monotonic() + read.wait
        rights = await self._tokens.use(digest)
        while self._feed.index_of(topic) <= read.index and (left := deadline - time.monotonic()) > 0:
            if self._feed.closing or request.hung_up.done():
                break
            with self._blocking_reads.held_by((digest, request.client)):
                await self._feed.wait([topic, TOKEN_TOPIC + digest], left, request.hung_up)
            rights = await self._tokens.use(digest)
        index, loaded = await self._slices.get(topic)
        return Reply(200, loaded.to(read.question, rights), read_headers(index, self._blind_seconds()))

    async def digest(self, host_id: int) -> str:
        return (await self._digests.get(digest_topic(host_id)))[1]

    def poll_topics(self, host_id: int, poll: wire.Poll) -> list[str]:
        return [orders_topic(host_id), *(TOKEN_TOPIC + _digest_of_proof(proof) for proof in poll.tokens), *poll.topics]

    async def poll_news(self, host_id: int, poll: wire.Poll) -> dict[str, object]:
        """Fields of `wire.PollReply`, for whatever differs from the agent's versions."""
        news: dict[str, object] = {}
        if self._feed.index_of(orders_topic(host_id)) != poll.service_orders:
            version, orders = await self._orders.get(orders_topic(host_id))
            news |= {"service_orders": orders, "service_orders_version": version}
        tokens, readers = await self._token_news(poll.tokens)
        topics = await self._topic_news(poll.topics, readers)
        return news | {name: updates for name, updates in (("tokens", tokens), ("topics", topics)) if updates}

    async def _token_news(self, held: Mapping[str, int]) -> tuple[dict[str, wire.TokenUpdate], dict[str, Rights]]:
        updates, readers = {}, {}
        for proof, held_version in held.items():
            version, token = await self._tokens.get(_digest_of_proof(proof))
            if version != held_version:
                updates[proof] = wire.TokenUpdate(version, token.as_sent)
            if not token.refusal:
                readers[token.rights.fingerprint] = token.rights
                if held_version < 0:
                    usage.note(_digest_of_proof(proof))
        return updates, readers

    async def _topic_news(self, held: Mapping[str, str], readers: dict[str, Rights]) -> dict[str, wire.TopicUpdate]:
        """An agent is sent only what the tokens shown to it may read, so its version covers those rights too."""
        scope = (next(iter(readers)) if len(readers) == 1 else sha256(" ".join(sorted(readers))))[:24]
        updates = {}
        for topic, held_version in held.items():
            if topic.startswith("catalog/") and held_version != f"{self._feed.index_of(topic)}:{scope}":
                index, loaded = await self._slices.get(topic)
                visible: Any = loaded.sent_to(list(readers.values()))  # encoded already
                updates[topic] = wire.TopicUpdate(f"{index}:{scope}", index, visible)
        return updates


def _load_orders(hosts: list[str]) -> dict[str, wire.ServiceOrders]:
    return {str(key): orders for key, orders in orders_for_each([int(host) for host in hosts]).items()}


def _load_digests(hosts: list[str]) -> dict[str, str]:
    stored = HostReport.objects.filter(host__in=[int(host) for host in hosts]).values_list("host", "digest")
    return dict.fromkeys(hosts, "") | {str(key): digest for key, digest in stored}
