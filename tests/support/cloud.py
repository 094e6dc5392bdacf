"""The server's side of VMs in one process, with stand-ins for agents that do as they are told."""

import itertools

from msgspec.structs import replace

from apps.access.models import Tenant
from apps.core.actor import SYSTEM
from apps.hypervisors import orders, reports, scheduling, tasks
from apps.hypervisors.actions.instances import Launch, create_instance
from apps.hypervisors.fleet import FleetView
from apps.hypervisors.images import store
from apps.hypervisors.models import Hypervisor, Image, Install
from tests.support.rows import make_agent
from trimtab_agent.shared import guests
from trimtab_agent.shared.credentials import sha256


class StandIn:
    def __init__(self, name, *, vcpus=8, memory_mb=8192, disk_gb=100, hypervisor=True, **join):
        self.name, self.agent = name, make_agent(name, hypervisor=hypervisor, **join)
        self.capacity = guests.Capacity(vcpus, memory_mb, disk_gb, disk_gb)
        self.guests, self.networks, self.problem = {}, (), ""
        self.fails = lambda order: ""
        self.hangs = False
        self.install = str(Install.current())
        self.ran = set()
        self._seq = itertools.count(1)
        self.reply = self.report()

    @property
    def row(self):
        return Hypervisor.objects.get(pk=self.agent.host_id)

    def orders(self):
        return orders.as_sent(self.agent.host_id)[1]

    def report(self, results=(), **fields):
        described = {"capacity": self.capacity, "networks": self.networks, "guests": tuple(self.guests.values())}
        whole = {"seq": next(self._seq), "driver": guests.KVM, "problem": self.problem, "pool": "/pool", **described}
        report = guests.HypervisorReport(**whole | fields, results=tuple(results), install=self.install)
        return reports.take_in(self.agent, report)

    def carry_out(self):
        return [guests.Result(order.guest, order.step, self.fails(order) or self._do(order)) for order in self.orders()]

    def change(self, guest, **fields):
        self.guests[guest] = replace(self.guests[guest], **fields)

    def _do(self, order):
        if order.wish == guests.BUILD:
            size = order.spec.vcpus, order.spec.memory_mb, order.spec.disk_gb
            self.guests[order.guest] = guests.Guest(order.guest, order.spec.name, guests.PAUSED, *size, ours=True)
        elif order.wish in (guests.START, guests.REBOOT):
            self.change(order.guest, power=guests.RUNNING, has_run=True, why_off="")
            self.ran.add(order.guest)
        elif order.wish == guests.STOP:
            self.change(order.guest, power=guests.OFF, why_off=guests.SHUT_DOWN)
        elif order.wish == guests.DISCARD and order.guest in self.guests and self.guests[order.guest].has_run:
            return "It has run."
        elif order.wish != guests.CANARY:
            self.guests.pop(order.guest, None)
        return ""


class Cloud:
    def __init__(self, clock=None):
        self.clock, self.hosts, self.view = clock, {}, FleetView()
        self._numbers = itertools.count(1)
        self.image("debian")

    def add(self, *names, **options):
        for name in names:
            self.hosts[name] = StandIn(name, **options)
        return self.hosts[names[0]]

    def image(self, name, tenant=None, **fields):
        owner = Tenant.objects.get_or_create(name=tenant)[0] if tenant else None
        values = {"format": "raw", "size": 512, "sha256": sha256(name), "state": "ready", **fields}
        image = Image.objects.create(name=name, tenant=owner, boot_checked=True, **values)
        store.folder().mkdir(exist_ok=True)
        with store.path_of(image).open("wb") as file:
            file.truncate(image.size)
        return image

    def ask(self, **fields):
        if self.clock:  # on one that stands still, PostgreSQL would give two requests in either order
            self.clock.step(0.001)
        if "tenant" in fields:
            Tenant.objects.get_or_create(name=fields["tenant"])
        usual = {"name": f"vm-{next(self._numbers)}", "image": "debian", "vcpus": 1, "memory_mb": 1024}
        return create_instance(Launch(**usual | fields), actor=SYSTEM)[0]

    def launch(self, **fields):
        instance = self.ask(**fields)
        self.settle()
        instance.refresh_from_db()
        return instance

    def schedule(self):
        if self.clock:  # on one that stands still, PostgreSQL would give two attempts in either order
            self.clock.step(0.001)
        scheduling.schedule_pending(self.view)

    def tend(self):
        tasks.tend(self.view)

    def settle(self):
        """Until no host has an order left. Each round takes a second."""
        for _ in range(100):
            self.schedule()
            self.tend()
            busy = [host for host in self.hosts.values() if not host.hangs and host.orders()]
            if not busy:
                return
            self.clock.advance(1)
            for host in busy:
                host.report(host.carry_out())
        raise AssertionError("The orders never end.")

    def wait(self, seconds):
        self.clock.advance(seconds)
        for host in self.hosts.values():
            if not host.hangs:
                host.report()
        self.settle()
