"""How fast a contended lock passes between agents. `versus_consul` runs this against both products."""

import asyncio
import itertools
import time
from collections.abc import Sequence
from typing import Any

import aiohttp

KEY = "/v1/kv/bench/lock"
LOCKERS = 2  # on each agent


def handovers_a_second(agent_urls: Sequence[str], token: str, seconds: float) -> float:
    return asyncio.run(_contend(agent_urls, token, seconds))


async def _contend(agent_urls: Sequence[str], token: str, seconds: float) -> float:
    """Only a change of holder counts, so a locker that takes its own lock back adds nothing."""
    holders: list[str] = []
    async with aiohttp.ClientSession(headers={"X-Consul-Token": token}) as http:
        lockers = [_Locker(http, url, holders) for url in agent_urls for _ in range(LOCKERS)]
        sessions = [await locker.put("/v1/session/create") for locker in lockers]
        deadline = time.monotonic() + seconds
        await asyncio.gather(*(each.run(made["ID"], deadline) for each, made in zip(lockers, sessions, strict=True)))
    return sum(earlier != later for earlier, later in itertools.pairwise(holders)) / seconds


class _Locker:
    """It makes the calls of Consul's Go client: wait until the key is free, acquire, read it back, release."""

    def __init__(self, http: aiohttp.ClientSession, url: str, holders: list[str]) -> None:
        self._http, self._url, self._holders = http, url, holders

    async def run(self, session: str, deadline: float) -> None:
        index = "0"
        while time.monotonic() < deadline:
            holder, index = await self._holder(f"index={index}&wait=1s")
            if holder or not await self.put(f"{KEY}?acquire={session}"):
                continue
            if time.monotonic() < deadline:
                self._holders.append(session)
            holder, index = await self._holder("consistent")
            if holder != session or not await self.put(f"{KEY}?release={session}"):
                raise RuntimeError(f"{self._url} gave a lock that its holder then did not have.")
        await self.put(f"/v1/session/destroy/{session}")

    async def put(self, path: str) -> Any:
        async with self._http.put(self._url + path, raise_for_status=True) as answer:
            return await answer.json()

    async def _holder(self, query: str) -> tuple[str, str]:
        async with self._http.get(f"{self._url}{KEY}?{query}") as answer:
            if answer.status == 404:
                return "", answer.headers["X-Consul-Index"]
            answer.raise_for_status()
            return (await answer.json())[0].get("Session", ""), answer.headers["X-Consul-Index"]
