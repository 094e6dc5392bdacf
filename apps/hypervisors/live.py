"""The hypervisors' part of the agents' protocol: their reports, their orders, and the images that those name."""

from collections.abc import Mapping
from pathlib import Path

from apps.agents.enrolment import TurnedAway
from apps.agents.models import Agent
from apps.agents.sections import Call, Download, Section, Writers
from apps.core.asgi import FileReply, Request
from apps.core.live import ChangeFeed, TopicCache, read_database
from apps.hypervisors import canary_image, orders, reports
from apps.hypervisors.images import store
from apps.hypervisors.models import Image
from apps.hypervisors.models.hypervisors import ORDERS_TOPIC
from trimtab_agent.shared import wire
from trimtab_agent.shared.guests import ConsoleLog, GuestOrder, HypervisorReply, HypervisorReport


class LiveGuests(Section):
    def __init__(self, feed: ChangeFeed, writers: Writers) -> None:
        super().__init__(feed, writers)
        self._orders = TopicCache(feed, lambda topic: orders.as_sent(int(topic.removeprefix(ORDERS_TOPIC))))

    def calls(self) -> Mapping[str, Call]:
        return {"hypervisor": Call(HypervisorReport, self._report), "console": Call(ConsoleLog, self._console)}

    def downloads(self) -> Mapping[str, Download]:
        return {"image": Download(self._image)}

    def poll_topics(self, agent: Agent, poll: wire.Poll) -> list[str]:
        return [] if poll.guest_orders is None else [f"{ORDERS_TOPIC}{agent.host_id}"]

    async def poll_news(self, agent: Agent, poll: wire.Poll) -> dict[str, object]:
        if poll.guest_orders in (None, self._feed.index_of(f"{ORDERS_TOPIC}{agent.host_id}")):
            return {}
        version, given = await self._orders_of(agent)
        return {"guest_orders": given, "guest_orders_version": version}

    async def _report(self, agent: Agent, report: HypervisorReport) -> HypervisorReply:
        return await self._writers.write(lambda: reports.take_in(agent, report))

    async def _console(self, agent: Agent, log: ConsoleLog) -> None:
        await self._writers.backlog(lambda: reports.take_console(agent, log), self._writers.patience.run)

    async def _image(self, agent: Agent, sha256: str, request: Request) -> FileReply:
        await self._feed.catch_up()  # the order may have come from another web process
        _, given = await self._orders_of(agent)
        order = next((each for each in given if each.spec and each.spec.image.sha256 == sha256), None)
        if order is None:
            raise TurnedAway("no-such-image", "This host has no order to build from that image.", 403)
        try:
            return FileReply((await read_database(lambda: _image_path(order))).open("rb"), request)
        except OSError as error:
            problem = f"The server cannot read the image's file: {error.strerror}."
            raise TurnedAway("no-image-file", problem, 503) from None

    async def _orders_of(self, agent: Agent) -> tuple[int, tuple[GuestOrder, ...]]:
        version, (admitted, given) = await self._orders.get(f"{ORDERS_TOPIC}{agent.host_id}")
        return version, given if admitted == agent.pk else ()


def _image_path(order: GuestOrder) -> Path:
    image = Image.objects.filter(instances__attempts=order.guest).first()
    image = image or Image.objects.filter(test_builds=order.guest).first()
    return store.path_of(image) if image else canary_image.path()
