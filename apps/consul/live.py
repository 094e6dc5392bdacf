"""The call in which an agent pushes what it sees of its host's Consul."""

from collections.abc import Mapping

from apps.agents.models import Agent
from apps.agents.sections import Call, Section
from apps.consul import pushes
from trimtab_agent.shared.looks import Look


class LiveConsul(Section):
    def calls(self) -> Mapping[str, Call]:
        return {"consul": Call(Look, self._look)}

    async def _look(self, agent: Agent, look: Look) -> object:
        return await self._writers.backlog(lambda: pushes.take_in(agent, look), self._writers.patience.write)
