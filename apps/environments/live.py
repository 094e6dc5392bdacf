"""The environments' section of an agent's poll."""

from apps.agents.models import Agent
from apps.core.live import ChangeFeed, TopicCache
from apps.environments import orders
from apps.environments.models.hosts import CONFIG_TOPIC
from trimtab_agent.shared import wire


class LiveConfig:
    def __init__(self, feed: ChangeFeed) -> None:
        self._orders = TopicCache(feed, lambda topic: orders.as_sent(int(topic.removeprefix(CONFIG_TOPIC))))

    def poll_topics(self, agent: Agent, poll: wire.Poll) -> list[str]:
        return [] if poll.config_orders is None else [f"{CONFIG_TOPIC}{agent.host_id}"]

    async def poll_news(self, agent: Agent, poll: wire.Poll) -> dict[str, object]:
        if poll.config_orders is None:
            return {}
        version, given = await self._orders.get(f"{CONFIG_TOPIC}{agent.host_id}")
        return {} if version == poll.config_orders else {"config_orders": given, "config_orders_version": version}
