"""Answers reads of keys: a caller's own, and an agent's for its copy."""

import time
from collections.abc import Mapping

from apps.access.models import TOKEN_TOPIC
from apps.agents.consul_sections import ConsulCall, Serving
from apps.core import changes
from apps.core.asgi import Reply
from apps.core.errors import Forbidden
from apps.kv.live import LONGEST_WATCH, LiveKeys, topic_of
from trimtab_agent.shared import wire
from trimtab_agent.shared.acl import Rights, denial
from trimtab_agent.shared.credentials import digest_of
from trimtab_agent.shared.kv import Reach, Scope
from trimtab_agent.shared.kv_requests import KeyRead
from trimtab_agent.shared.kv_views import View

_WITHHELD = wire.KeyNews(is_withheld=True)


class KeyReads:
    def __init__(self, serving: Serving) -> None:
        self._serving, self._feed, self._tokens = serving, serving.feed, serving.tokens
        self._live = LiveKeys(serving.feed)

    async def read(self, read: KeyRead, call: ConsulCall) -> Reply:
        request, deadline = call.request, time.monotonic() + read.wait
        rights, view = await self._look(read.scope, call.digest, fresh=read.consistent)
        is_fresh = read.consistent
        while self._has_no_news(view, read.index) and (left := deadline - time.monotonic()) > 0:
            if self._feed.closing or request.hung_up.done():
                break
            seen, topics = view.index, [topic_of(read.scope), TOKEN_TOPIC + call.digest]
            self._live.watch()
            with self._serving.blocking_reads.held_by((call.digest, request.client)):
                await self._feed.wait(topics, min(left, LONGEST_WATCH), request.hung_up)
            rights, view = await self._look(read.scope, call.digest)
            is_fresh = view.index != seen  # that has just come from the database
        must_be_fresh = read.consistent or view.shows_a_lock(rights)
        if must_be_fresh and not is_fresh:
            rights, view = await self._look(read.scope, call.digest, fresh=True)
        if view.index == read.index and wire.ONLY_NEWS_HEADER.lower() in request.headers:
            return Reply(304, b"", {"X-Consul-Index": str(view.index)})
        status, body, headers = view.answer(read, rights, None if must_be_fresh else self._serving.blind_seconds())
        return Reply(status, body, headers | {wire.LOCK_HEADER: "true"} if view.shows_a_lock(rights) else headers)

    async def news(self, watch: wire.KeyWatch) -> wire.KeyNews:
        """For an agent whose caller is waiting."""
        await self._feed.catch_up()
        as_of = self._feed.index
        rights, view = await self._look(watch.scope, digest_of(watch.token))
        return self._news(view, rights, watch.version, as_of) or wire.KeyNews(watch.version, as_of)

    def poll_topics(self, watches: Mapping[str, wire.KeyWatch]) -> list[str]:
        tokens = {TOKEN_TOPIC + digest_of(token) for token in {watch.token for watch in watches.values()}}
        return [*tokens, *(topic_of(watch.scope) for watch in watches.values())]

    async def poll_news(self, watches: Mapping[str, wire.KeyWatch]) -> dict[str, wire.KeyNews]:
        as_of = self._feed.index
        tokens = {each: (await self._tokens.get(digest_of(each)))[1] for each in {w.token for w in watches.values()}}
        allowed = {
            name: watch
            for name, watch in watches.items()
            if not tokens[watch.token].refusal and _may_see(tokens[watch.token].rights, watch.scope)
        }
        self._live.watch()
        news = {name: _WITHHELD for name in watches if name not in allowed}
        views = await self._live.views([watch.scope for watch in allowed.values()])
        for (name, watch), view in zip(allowed.items(), views, strict=True):
            if found := self._news(view, tokens[watch.token].rights, watch.version, as_of):
                news[name] = found
        return news

    def _news(self, view: View, rights: Rights, held: wire.KeyVersion, as_of: int) -> wire.KeyNews | None:
        """A web process that loaded the view after a reaping gives it a higher index, and that is as good as ours."""
        is_known = held.index <= max(as_of, view.index) and self._has_no_news(view, held.index)
        if is_known and held.rights == rights.fingerprint and not view.shows_a_lock(rights):
            return None
        return news_of(view, rights, held, as_of)

    async def _look(self, scope: Scope, digest: str, *, fresh: bool = False) -> tuple[Rights, View]:
        if fresh:
            await self._feed.catch_up()
        rights = await self._tokens.use(digest)
        if _may_see(rights, scope):
            return rights, (await self._live.views([scope]))[0]
        if scope.reach is Reach.KEY:
            raise Forbidden(denial("key", "read", scope.name))
        return rights, View(scope)  # so that a caller with no right cannot make the server load anything

    def _has_no_news(self, view: View, index: int) -> bool:
        """An index from before a restore may be of a write that the backup lacks."""
        return view.index == index or (view.index < index and index >= self._feed.index_of(changes.EVERYTHING))


def _may_see(rights: Rights, scope: Scope) -> bool:
    return rights.may_read("key", scope.name) if scope.reach is Reach.KEY else rights.may_read_some("key", scope.name)


def news_of(view: View, rights: Rights, held: wire.KeyVersion, as_of: int) -> wire.KeyNews:
    if view.shows_a_lock(rights):
        return _WITHHELD
    version = wire.KeyVersion(view.index, rights.fingerprint)
    is_whole = held.rights != version.rights or not min(view.forgotten, view.index) <= held.index <= view.index
    entries = view.existing(rights) if is_whole else view.changes_since(held.index, rights)
    return wire.KeyNews(version, max(as_of, view.index), entries, is_whole)
