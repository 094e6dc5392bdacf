"""/v1/session/ in the gateway."""

import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from apps.access.models import TOKEN_TOPIC
from apps.agents.consul_sections import ConsulCall, ConsulSection, Serving, not_allowed
from apps.agents.models import Host
from apps.core.asgi import Reply
from apps.core.live import read_database
from apps.core.write_queue import GroupWriter
from apps.kv import sessions
from apps.kv.models import Session
from apps.kv.models.sessions import SESSIONS_TOPIC, sessions_topic
from trimtab_agent.shared.consul_reads import parse_blocking, read_headers
from trimtab_agent.shared.sessions import SessionError, parse_terms
from trimtab_agent.shared.text import MAX_NAME, is_one_line
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.shared.unsupported import refuse_parameters, unserved

LARGEST_BODY = 256 * 1024


class SessionCalls(ConsulSection):
    paths = ("session",)

    def __init__(self, serving: Serving) -> None:
        super().__init__(serving)
        self._patience = serving.writers.patience.write
        self._creates = GroupWriter(sessions.create_all)
        self._renewals = GroupWriter(sessions.renew_all)
        self._destroys = GroupWriter(sessions.destroy_all)
        self._routes: dict[str, tuple[str, Callable[[ConsulCall, str], Awaitable[Reply]]]] = {
            "create": ("PUT", self._create),
            "renew/": ("PUT", self._renew),
            "destroy/": ("PUT", self._destroy),
            "info/": ("GET", self._info),
            "node/": ("GET", self._of_node),
            "list": ("GET", self._list),
        }

    async def answer(self, call: ConsulCall) -> Reply:
        verb, slash, name = call.path.removeprefix("session/").partition("/")
        if verb + slash not in self._routes:
            return Reply.text(*unserved(call.path))
        method, handler = self._routes[verb + slash]
        if call.method != method:
            return not_allowed(call.method, method)
        refuse_parameters(call.request.query)
        if slash and not name:
            raise BadInput("Missing node name" if verb == "node" else "Missing session")
        if len(name) > MAX_NAME or not is_one_line(name):
            raise BadInput(f"/v1/session/{verb}/ must be followed by a name of up to {MAX_NAME} characters")
        try:
            return await handler(call, name)
        except SessionError as error:
            return Reply.text(500, str(error))

    async def _create(self, call: ConsulCall, _name: str) -> Reply:
        rights = await self._serving.tokens.use(call.digest)
        terms = parse_terms(await call.request.body(LARGEST_BODY))
        if not (node := terms.node or await _host_of(call)):
            raise BadInput("Must provide Node, or send this to that node's agent")
        if refusal := sessions.refusal(rights, node):
            raise refusal
        session = await self._creates(replace(terms, node=node), self._patience)
        return Reply.json({"ID": session.pk})

    async def _renew(self, call: ConsulCall, session_id: str) -> Reply:
        ask = sessions.Ask(session_id, await self._serving.tokens.use(call.digest))
        if (session := await self._renewals(ask, self._patience)) is None:
            return Reply.text(404, f"Session id '{session_id}' not found")
        return Reply.json([_in_consuls_shape(session)])

    async def _destroy(self, call: ConsulCall, session_id: str) -> Reply:
        ask = sessions.Ask(session_id, await self._serving.tokens.use(call.digest), await _host_of(call))
        await self._destroys(ask, self._patience)
        await self._feed.catch_up()  # so that no read of its keys misses it
        return Reply.json(True)

    async def _info(self, call: ConsulCall, session_id: str) -> Reply:
        """Sessions come and go too often to have a topic each."""
        node = await read_database(Session.objects.filter(pk=session_id).values_list("node", flat=True).first)
        return await self._read(call, sessions_topic(node) if node else SESSIONS_TOPIC, pk=session_id)

    async def _of_node(self, call: ConsulCall, node: str) -> Reply:
        return await self._read(call, sessions_topic(node), node_key=node.lower())

    async def _list(self, call: ConsulCall, _name: str) -> Reply:
        return await self._read(call, SESSIONS_TOPIC)

    async def _read(self, call: ConsulCall, topic: str, **among: str) -> Reply:
        """From the database, and never from memory."""
        feed, request = self._feed, call.request
        known, wait = parse_blocking(request.query)
        deadline = time.monotonic() + wait
        await feed.catch_up()
        rights = await self._serving.tokens.use(call.digest)
        while feed.index_of(topic) <= known and (left := deadline - time.monotonic()) > 0:
            if feed.closing or request.hung_up.done():
                break
            with self._serving.blocking_reads.held_by((call.digest, request.client)):
                await feed.wait([topic, TOKEN_TOPIC + call.digest], left, request.hung_up)
            rights = await self._serving.tokens.use(call.digest)
        index = feed.index_of(topic)
        found = await read_database(lambda: list(Session.objects.filter(**among)))
        visible = [_in_consuls_shape(each) for each in found if rights.may_read("session", each.node)]
        return Reply.json(visible, headers=read_headers(index))


async def _host_of(call: ConsulCall) -> str:
    if call.agent is None:
        return ""
    return await read_database(Host.objects.filter(pk=call.agent.host_id).values_list("name", flat=True).get)


def _in_consuls_shape(session: Session) -> dict[str, object]:
    return {
        "ID": session.pk,
        "Name": session.name,
        "Node": session.node,
        "LockDelay": session.lock_delay_ns,
        "Behavior": session.behavior,
        "TTL": session.ttl,
        "NodeChecks": session.node_checks,
        "ServiceChecks": [{"ID": each, "Namespace": ""} for each in session.service_checks] or None,
        **({"Checks": session.checks} if session.checks else {}),
        "CreateIndex": session.create_index,
        "ModifyIndex": session.create_index,
    }
