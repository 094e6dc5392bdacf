"""Tries a cluster's address and token, and says what is missing."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from trimtab_agent.watch.consul import rights, shapes
from trimtab_agent.watch.consul.client import Consul, Unreadable, open_session
from trimtab_agent.watch.consul.endpoint import Endpoint
from trimtab_agent.watch.text import shown

MOST_AGENTS = 64
SECONDS = 8  # the console gives up on a request after 10
_NEEDED_FOR = {
    "node": "the member list and each node's catalog entry",
    "service": "services and their checks",
    "agent": "telling which agent answers at an address",
}


@dataclass(frozen=True)
class MissingRight:
    right: str
    rule: str
    needed_for: str


@dataclass(frozen=True)
class Answer:
    url: str
    node: str
    problem: str


@dataclass(frozen=True)
class Trial:
    problem: str = ""
    missing_rights: list[MissingRight] = field(default_factory=list)
    nodes: int = 0
    agents: list[Answer] = field(default_factory=list)
    agents_untried: int = 0

    @property
    def failures(self) -> list[Answer]:
        return [agent for agent in self.agents if agent.problem]

    @property
    def ok(self) -> bool:
        return not (self.problem or self.missing_rights or self.failures)


def try_out(endpoint: Endpoint, addresses: Sequence[str]) -> Trial:
    async def both() -> Trial:
        answers = asyncio.gather(*(_ask_name(replace(endpoint, url=url)) for url in addresses[:MOST_AGENTS]))
        trial = await _try_catalog(endpoint)
        return replace(trial, agents=await answers, agents_untried=len(addresses[MOST_AGENTS:]))

    return asyncio.run(both())


async def _try_catalog(endpoint: Endpoint) -> Trial:
    try:
        async with asyncio.timeout(SECONDS), open_session(endpoint) as http:
            consul = Consul(http, endpoint)
            nodes = await consul.get("catalog/nodes?consistent", list[shapes.Node])
            lacking = await rights.lacking(consul)
    except TimeoutError:
        return Trial(f"{endpoint.url} did not answer in time.")
    except Unreadable as error:
        return Trial(str(error))
    missing = [MissingRight(f"{each}:read", rights.rule_for(each), _NEEDED_FOR[each]) for each in lacking or ()]
    return Trial(rights.UNCONFIRMED if lacking is None else "", missing, len(nodes))


async def _ask_name(endpoint: Endpoint) -> Answer:
    try:
        async with open_session(endpoint) as http:
            answer = await Consul(http, endpoint).get("agent/self", shapes.Self)
    except Unreadable as error:
        return Answer(endpoint.url, "", str(error))
    return Answer(endpoint.url, shown(answer.config.node_name), "")
