"""A stand-in for the server that gives a hypervisor's agent exactly the orders that a test wants."""

import asyncio
import hashlib
import sys
import threading
from collections import Counter, defaultdict
from uuid import uuid4

import aiohttp
import msgspec
from aiohttp import web

from tests.support.programs import Process, free_port
from tests.support.waiting import until
from trimtab_agent.hypervisor.choice import choose
from trimtab_agent.hypervisor.feature import Hypervisor
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.identity import Identity
from trimtab_agent.runtime.link import Link
from trimtab_agent.runtime.poller import Poller
from trimtab_agent.shared import canary, guests, wire

WELCOME = {"host": "Hv1", "environment": "default", "heartbeat_seconds": 0.2}


class Background:
    """Runs one coroutine on an event loop of its own."""

    def __init__(self, work):
        self._loop = self._task = None
        self._thread = threading.Thread(target=asyncio.run, args=(self._run(work),), daemon=True)
        self._thread.start()
        until(lambda: self._task, pause=0.001)

    async def _run(self, work):
        self._loop, self._task = asyncio.get_running_loop(), asyncio.create_task(work)
        await asyncio.wait([self._task])

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(30)
        assert self._task.cancelled(), self._task.result()


class OrderDesk:
    def __init__(self, folder):
        self.folder, self.data, self.pool = folder, folder / "data", folder / "data/pool"
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.orders, self.images, self.reports = {}, {}, []
        self.consoles, self.calls = defaultdict(str), Counter()
        self.refusal, self.failures, self.stall_downloads = "", {}, False
        self.install, self.adopt = "first", ()
        self.identity = Identity(host=WELCOME["host"], install=self.install)
        self.agent = self.link = self.hypervisor = None
        self._steps, self._version = Counter(), 0
        listening = threading.Event()
        self._server = Background(self._serve(listening))
        assert listening.wait(30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.stop_agent()
        finally:
            self._server.stop()

    def start_agent(self, uri="simulated://"):
        """In this process, so that a test can shorten its waits."""
        self.data.mkdir(exist_ok=True)
        self.agent = Background(self._run_agent(uri))

    def agent_process(self, *flags):
        command = [sys.executable, "-m", "trimtab_agent", "run", "--server", self.url, "--data", self.data]
        self.agent = Process(
            [*command, "--join", "key", "--http", "off", "--dns", "off", *flags], self.folder / "agent.log"
        )
        return self.agent.start()

    def stop_agent(self):
        agent, self.agent = self.agent, None
        if agent:
            agent.stop()

    def spec(self, content=None, image_format="raw", **fields):
        content = content or canary.boot_sector()
        image = guests.BaseImage(hashlib.sha256(content).hexdigest(), image_format, len(content))
        self.images[image.sha256] = content
        usual = {"name": "web", "instance_id": "i-1", "image": image, "vcpus": 1, "memory_mb": 32, "disk_gb": 1}
        return guests.GuestSpec(**usual | fields)

    def order(self, wish, guest=None, **fields):
        guest = guest or uuid4()
        self._steps[guest] += 1
        self.orders = self.orders | {guest: guests.GuestOrder(guest, self._steps[guest], wish, **fields)}
        self._version += 1
        return guest

    def withdraw(self, guest):
        self.orders = {key: order for key, order in self.orders.items() if key != guest}
        self._version += 1

    def result(self, guest):
        wanted = guest, self._steps[guest]
        return until(
            lambda: next((each for each in self.latest().results if (each.guest, each.step) == wanted), None),
            f"the result of {self.orders[guest].wish}",
            pause=0.005,
        )

    def succeed(self, wish, guest=None, **fields):
        guest = self.order(wish, guest, **fields)
        assert self.result(guest).error == ""
        return guest

    def running_guest(self, spec=None):
        return self.succeed(guests.START, self.succeed(guests.BUILD, spec=spec or self.spec()))

    def latest(self):
        return until(lambda: self.reports, "a report", pause=0.005)[-1]

    def guest(self, guest):
        return next((each for each in self.latest().guests if each.id == guest), None)

    def files(self, guest):
        return self.pool / "guests" / str(guest)

    async def _run_agent(self, uri):
        async with aiohttp.ClientSession() as http:
            folder = DataFolder(self.data)
            self.link = Link(self.url, self.identity, http)
            self.link.welcome = wire.Welcome(**WELCOME)
            self.hypervisor = Hypervisor(self.link, folder, *choose(uri, None, folder), 512)
            await asyncio.gather(Poller(self.link).run([self.hypervisor.orders]), self.hypervisor.run())

    async def _serve(self, listening):
        app = web.Application()
        app.add_routes([web.post(wire.PREFIX + "{call}", self._call), web.get(wire.PREFIX + "image/{id}", self._image)])
        runner = web.AppRunner(app, shutdown_timeout=0.01, handler_cancellation=True)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", self.port).start()
            listening.set()
            await asyncio.Event().wait()
        finally:
            await runner.cleanup()

    async def _call(self, request):
        call, body = request.match_info["call"], await request.read()
        self.calls[call] += 1
        if call in self.failures:
            return _answer(wire.Failure(self.failures[call], "Not now."), 404)
        if call == "poll":
            return _answer(await self._poll(msgspec.json.decode(body, type=wire.Poll)))
        if call == "hypervisor":
            self.reports.append(msgspec.json.decode(body, type=guests.HypervisorReport))
            adopt = () if self.reports[-1].problem else self.adopt  # the server names only guests that are listed
            return _answer(guests.HypervisorReply(self.refusal, self.install, adopt))
        if call == "console":
            log = msgspec.json.decode(body, type=guests.ConsoleLog)
            self.consoles[log.guest] = log.text
        if call == "sync":
            return _answer(wire.SyncReply(wire.ServiceOrders(msgspec.json.decode(body, type=wire.Sync).seq, 1)))
        return _answer(WELCOME)

    async def _poll(self, poll):
        for _ in range(int(poll.wait * 200) + 1):
            if poll.guest_orders != (version := self._version):
                return wire.PollReply(1, guest_orders_version=version, guest_orders=tuple(self.orders.values()))
            await asyncio.sleep(0.005)
        return wire.PollReply(1)

    async def _image(self, request):
        assert request.headers["Authorization"].startswith("Bearer ")
        assert request.headers[wire.SESSION_HEADER]
        self.calls["image"] += 1
        content = self.images.get(request.match_info["id"])
        if content is None:
            return _answer(wire.Failure("no-such-image", "There is no such image."), 404)
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(content[:100])
        for _ in range(6000):
            if not self.stall_downloads:
                break
            await asyncio.sleep(0.01)
        await response.write(content[100:])
        return response


def _answer(message, status=200):
    return web.Response(body=msgspec.json.encode(message), status=status)
