"""The agent's side of service sync, as plain state: what the server is known to have, and so what to send next.

One message is in flight at a time. After any doubt about one, the next is a full report.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab_agent.services.registry import Application, Clash, Registry, Reporter
from trimtab_agent.shared import wire
from trimtab_agent.shared.services import Check, FileProblem, ServiceReport


class Refused(Exception):
    """The token is no good or lacks a right, by the server's word or by the agent's copy."""


@dataclass(frozen=True)
class _Known:
    seq: int
    services: dict[str, ServiceReport]
    node_checks: tuple[Check, ...]
    problems: tuple[FileProblem, ...]


class Ledger:
    def __init__(self, registry: Registry, run: int) -> None:
        self.registry = registry
        # The run is counted on disk at start, so numbers rise across restarts with no write for each message.
        self._seq = run << 32
        self._known: _Known | None = None
        self._orders = wire.ServiceOrders(seq=0, index=0)
        self._doubted = True
        self._reporter = Reporter()
        self.reload_done = 0

    def reports(self) -> dict[str, ServiceReport]:
        return self._reporter.reports(self.registry)

    def doubt(self) -> None:
        """The server may have something else than we think."""
        self._doubted = True

    def unsent(self) -> set[str]:
        """IDs of services whose latest state the server has not confirmed."""
        known = self._known.services if self._known else {}
        return {key for key, report in self.reports().items() if known.get(key) != report}

    def unsent_removals(self) -> dict[str, ServiceReport]:
        known = self._known.services if self._known else {}
        return {key: report for key, report in known.items() if key not in self.registry.services}

    def next_message(self, admissions: Sequence[wire.Admission] = ()) -> wire.Sync | None:
        """None when there is nothing to say."""
        registry, reports = self.registry, self.reports()
        known = None if self._doubted else self._known
        message = wire.Sync(
            seq=self._seq + 1,
            full=known is None,
            services=tuple(each for key, each in reports.items() if not known or known.services.get(key) != each),
            removed=tuple(self.unsent_removals()) if known else (),
            admissions=tuple(admissions),
            node_checks=registry.node_checks(),
            problems=registry.problems,
            acts=registry.acts,
            reload_done=self.reload_done,
        )
        news = message.services or message.removed or message.admissions or message.acts
        if known and not news and (known.node_checks, known.problems) == (message.node_checks, message.problems):
            return None
        self._seq, self._doubted = message.seq, False
        return message

    def confirm(
        self, message: wire.Sync, reply: wire.SyncReply, applications: Sequence[Application] = ()
    ) -> list[Refused | Clash | None]:
        """Takes in the server's answer. Returns how each application ended; None is success."""
        services = {} if message.full or self._known is None else dict(self._known.services)
        services |= {report.service.id: report for report in message.services}
        for service_id in message.removed:
            del services[service_id]
        for admission in message.admissions:
            if admission.report.service.id not in reply.refusals:
                services[admission.report.service.id] = admission.report
        self._known = _Known(message.seq, services, message.node_checks, message.problems)
        self.registry.acts = tuple(act for act in self.registry.acts if act not in message.acts)
        outcomes = [self._conclude(application, reply) for application in applications]
        self.receive(reply.orders)
        return outcomes

    def receive(self, orders: wire.ServiceOrders) -> None:
        """Orders come with replies and by the poll, in any order. The newest count."""
        self._orders = max(self._orders, orders, key=lambda each: (each.seq, each.index))
        self.apply_verdicts()

    def apply_verdicts(self) -> None:
        if self._known is None or self._orders.seq != self._known.seq:
            return
        for service_id, report in self._known.services.items():
            held = self.registry.services.get(service_id)
            if held and (held.service.name, held.token) == (report.service.name, report.token):
                self.registry.set_verdict(service_id, self._orders.verdicts.get(service_id, wire.Verdict(wire.IN_SYNC)))

    def _conclude(self, application: Application, reply: wire.SyncReply) -> Refused | Clash | None:
        if refusal := reply.refusals.get(application.registration.service.id):
            return Refused(refusal)
        try:
            self.registry.admit(application)
        except Clash as clash:  # a file took the ID meanwhile; the next message puts the catalog right
            return clash
        return None
