"""The environments' section of an agent's poll."""

from apps.agents.models import Agent
from apps.core.live import ChangeFeed, KeyedCache
from apps.environments.models.hosts import CONFIG_TOPIC
from apps.environments.runs import orders
from trimtab_agent.shared import wire
from trimtab_agent.shared.runs import ConfigOrders


class LiveConfig:
    def __init__(self, feed: ChangeFeed) -> None:
        self._feed = feed
        self._orders = KeyedCache(feed, CONFIG_TOPIC, _load)

    def poll_topics(self, agent: Agent, poll: wire.Poll) -> list[str]:
        return [] if poll.config_orders is None else [f"{CONFIG_TOPIC}{agent.host_id}"]

    async def poll_news(self, agent: Agent, poll: wire.Poll) -> dict[str, object]:
        if poll.config_orders is None:
            return {}
        topic = f"{CONFIG_TOPIC}{agent.host_id}"
        if self._feed.index_of(topic) == poll.config_orders:
            return {}
        version, given = await self._orders.get(topic)
        return {"config_orders": given, "config_orders_version": version}


def _load(hosts: list[str]) -> dict[str, ConfigOrders]:
    return {str(key): given for key, given in orders.as_sent_to_each([int(host) for host in hosts]).items()}
