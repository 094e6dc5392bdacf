"""The network side of polling: one round of looks at a cluster and its agents. It never touches the database."""

import asyncio
import ipaddress
import logging
import queue
import random
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from trimtab_agent.shared import looks
from trimtab_agent.shared.addresses import join_address
from trimtab_agent.shared.looks import Look, Trouble
from trimtab_agent.watch.consul.census import ALIVE, Census, take_census
from trimtab_agent.watch.consul.client import Consul, Unreadable, open_session
from trimtab_agent.watch.consul.endpoint import Endpoint
from trimtab_agent.watch.consul.reader import ONE_OF_MANY_LOOKS, look_at
from trimtab_agent.watch.text import shown

log = logging.getLogger(__name__)
MOST_AT_ONCE = 64  # a Consul server takes 200 connections from one address
MOST_RETRIES = 128  # of addresses that failed last time, so that a firewall's silence cannot stretch a round


@dataclass(frozen=True)
class Plan:
    key: int
    endpoint: Endpoint
    addresses: Sequence[str]
    agent_port: int | None = None
    reached_otherwise: Collection[str] = ()  # nodes that need not be tried at their own address
    failed_before: Collection[str] = ()  # addresses
    failing: Mapping[str, Collection[Trouble]] = field(default_factory=dict)  # by node
    look_asks: Mapping[str, Collection[str]] = field(default_factory=dict)  # by address


@dataclass(frozen=True)
class Target:
    url: str
    expected: str = ""  # the member whose address it is


@dataclass(frozen=True)
class Visit:
    target: Target
    look: Look


@dataclass(frozen=True)
class Finished:
    untried: Sequence[Target]


News = Census | Unreadable | Visit | Finished


def news_of(plans: Sequence[Plan]) -> Iterator[list[tuple[int, News]]]:
    """Gives what has come in so far, by plan, while slower agents are still awaited.

    The looks run in a thread of their own, so that a wait for the database uses up none of their time.
    """
    inbox: queue.SimpleQueue[tuple[int, News] | None] = queue.SimpleQueue()

    async def all_rounds() -> None:
        await asyncio.gather(*(_round(plan, inbox.put) for plan in plans))

    def work() -> None:
        try:
            asyncio.run(all_rounds())
        finally:
            inbox.put(None)

    threading.Thread(target=work, name="consul-round", daemon=True).start()
    while True:
        batch = [inbox.get()]
        while not inbox.empty() and len(batch) < MOST_AT_ONCE:
            batch.append(inbox.get())
        if news := [each for each in batch if each]:
            yield news
        if batch[-1] is None:
            return


async def _round(plan: Plan, tell: Callable[[tuple[int, News]], None]) -> None:
    async with open_session(plan.endpoint) as catalog_http:
        try:
            census = await take_census(Consul(catalog_http, plan.endpoint), plan.failing)
        except Exception as error:
            return tell((plan.key, error if isinstance(error, Unreadable) else Unreadable(_surprise(error))))
        tell((plan.key, census))
        turns = asyncio.Semaphore(MOST_AT_ONCE)

        async def visit(target: Target) -> None:
            endpoint = replace(plan.endpoint, url=target.url)
            async with turns, open_session(endpoint) as http:
                sides = Consul(http, endpoint), Consul(catalog_http, plan.endpoint)
                try:
                    look = await look_at(*sides, ONE_OF_MANY_LOOKS, plan.look_asks.get(target.url, ()), target.expected)
                except Exception as error:
                    look = Look(looks.UNOBSERVED, _surprise(error))
            tell((plan.key, Visit(target, look)))

        targets = list(_targets(plan, census))
        retries = [target for target in targets if target.url in plan.failed_before]
        random.shuffle(retries)
        promising = [target for target in targets if target.url not in plan.failed_before]
        promising.sort(key=lambda target: not plan.look_asks.get(target.url))  # suspects first, to settle them sooner
        await asyncio.gather(*map(visit, [*promising, *retries[:MOST_RETRIES]]))
        return tell((plan.key, Finished(retries[MOST_RETRIES:])))


def _targets(plan: Plan, census: Census) -> Iterator[Target]:
    yield from map(Target, plan.addresses)
    if plan.agent_port is None:
        return
    scheme = urlsplit(plan.endpoint.url).scheme
    for resident in census.residents:
        if resident.state == ALIVE and shown(resident.name) not in plan.reached_otherwise:
            try:
                address = ipaddress.ip_address(resident.address)
            except ValueError:
                continue
            yield Target(f"{scheme}://{join_address(str(address), plan.agent_port)}", resident.name)


def _surprise(error: Exception) -> str:
    """One agent's odd answer must not end the others' looks. The error's text could quote a request."""
    log.error("A look at Consul broke off with %s.", type(error).__name__)
    return f"The look broke off with {type(error).__name__}."
