"""The environments' part of the agents' protocol: a run's calls, drift, and the orders in a poll."""

from collections.abc import Mapping

from apps.agents.models import Agent
from apps.agents.sections import SMALL_MESSAGE_BYTES, Call, Download, Section, Writers
from apps.core.asgi import Reply, Request
from apps.core.live import ChangeFeed, DatabaseThreads, KeyedCache, read_database
from apps.environments.drift import reports as drift_reports
from apps.environments.models.hosts import CONFIG_TOPIC
from apps.environments.runs import catalogs, orders, renders, reports
from trimtab_agent.shared import runs, wire
from trimtab_agent.shared.drift import DriftReport


class LiveConfig(Section):
    def __init__(self, feed: ChangeFeed, writers: Writers) -> None:
        super().__init__(feed, writers)
        self._orders = KeyedCache(feed, CONFIG_TOPIC, _load)
        self._assigner = DatabaseThreads(1)  # apart, so that a crowd of runs holds up no registration
        self._compilers = DatabaseThreads(2)  # apart, so that slow templates hold up no report

    def calls(self) -> Mapping[str, Call]:
        """A run is a process of its own, so its calls need no session."""
        return {
            "config": Call(runs.ConfigState, self._state),
            "drift": Call(DriftReport, self._drift),
            "assignment": Call(runs.AssignmentAsk, self._assignment, SMALL_MESSAGE_BYTES, in_session=False),
            "catalog": Call(runs.CatalogAsk, self._catalog, 2 * runs.MOST_FACT_BYTES, in_session=False),
            "render": Call(runs.RenderAsk, self._render, 2 * runs.MOST_FACT_BYTES, in_session=False),
            "run": Call(runs.RunReport, self._run, in_session=False),
        }

    def downloads(self) -> Mapping[str, Download]:
        return {"file": Download(self._file, in_session=False)}

    def poll_topics(self, agent: Agent, poll: wire.Poll) -> list[str]:
        return [] if poll.config_orders is None else [f"{CONFIG_TOPIC}{agent.host_id}"]

    async def poll_news(self, agent: Agent, poll: wire.Poll) -> dict[str, object]:
        topic = f"{CONFIG_TOPIC}{agent.host_id}"
        if poll.config_orders in (None, self._feed.index_of(topic)):
            return {}
        version, given = await self._orders.get(topic)
        return {"config_orders": given, "config_orders_version": version}

    async def _state(self, agent: Agent, state: runs.ConfigState) -> None:
        await self._writers.write(lambda: reports.take_state(agent, state))

    async def _drift(self, agent: Agent, report: DriftReport) -> object:
        return await self._writers.backlog(lambda: drift_reports.take_in(agent, report), self._writers.patience.write)

    async def _assignment(self, agent: Agent, ask: runs.AssignmentAsk) -> runs.Assignment:
        assignment = await self._assigner(lambda: catalogs.assign(agent, ask), self._writers.patience.assignment)
        await self._feed.catch_up()
        return assignment

    async def _catalog(self, agent: Agent, ask: runs.CatalogAsk) -> runs.CatalogAnswer:
        return await self._compilers(lambda: catalogs.catalog(agent, ask), self._writers.patience.run)

    async def _render(self, agent: Agent, ask: runs.RenderAsk) -> runs.RenderAnswer:
        return await self._compilers(lambda: renders.render(agent, ask), self._writers.patience.run)

    async def _run(self, agent: Agent, report: runs.RunReport) -> None:
        await self._writers.backlog(lambda: reports.take_run(agent, report), self._writers.patience.run)
        await self._feed.catch_up()

    async def _file(self, agent: Agent, sha256: str, _request: Request) -> Reply:
        content = await read_database(lambda: catalogs.file(agent, sha256))
        return Reply(200, content, {"Content-Type": "application/octet-stream"})


def _load(hosts: list[str]) -> dict[str, runs.ConfigOrders]:
    return {str(key): given for key, given in orders.as_sent_to_each([int(host) for host in hosts]).items()}
