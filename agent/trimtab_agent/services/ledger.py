"""The agent's side of service sync, as plain state: what the server is known to have, and so what to send next.

One message is in flight at a time. After any doubt about one, the next is a full report.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trimtab_agent.services.registry import Application, Clash, Registry
from trimtab_agent.shared import wire
from trimtab_agent.shared.services import Check, FileProblem, Impairment, ServiceReport, host_digest, service_digest


class Refused(Exception):
    """The token is no good or lacks a right, by the server's word or by the agent's copy."""


_AboutHost = tuple[tuple[Check, ...], tuple[FileProblem, ...], tuple[Impairment, ...]]


@dataclass
class _Known:
    seq: int = 0
    about_host: _AboutHost = ((), (), ())
    services: dict[str, ServiceReport] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)

    def digest(self) -> str:
        return host_digest(self.digests.values(), *self.about_host)


class Ledger:
    def __init__(self, registry: Registry, run: int) -> None:
        self.registry = registry
        # The run is counted on disk at start, so numbers rise across restarts with no write for each message.
        self._seq = run << 32
        self._known: _Known | None = None
        self._orders = wire.ServiceOrders(seq=0, index=0)
        self._doubted = True
        # Only these are looked at, so that a message costs what it carries.
        self._changed = registry.follow(everything=True)
        self._unjudged = registry.follow()
        self.reload_done = 0

    def doubt(self) -> None:
        """The server may have something else than we think."""
        self._doubted = True

    def unsent(self) -> set[str]:
        """IDs of services whose latest state the server has not confirmed."""
        return set(self._news())

    def is_sent(self, service_id: str) -> bool:
        return self._known is not None and self._known.services.get(service_id) == self.registry.report(service_id)

    def unsent_removals(self) -> dict[str, ServiceReport]:
        known = self._known.services if self._known else {}
        return {key: known[key] for key in self._changed if key in known and key not in self.registry.services}

    def digest(self) -> str:
        """Of what the registry holds now."""
        digests = dict(self._known.digests) if self._known else {}
        digests |= {key: service_digest(report) for key, report in self._news().items()}
        for key in self.unsent_removals():
            del digests[key]
        return host_digest(digests.values(), *self._about_host())

    def is_confirmed_by(self, digest: str) -> bool:
        """Whether the server has just what it has confirmed, going by its digest."""
        return self._known is not None and self._known.digest() == digest

    def next_message(self, admissions: Sequence[wire.Admission] = ()) -> wire.Sync | None:
        """None when there is nothing to say."""
        registry, known = self.registry, None if self._doubted else self._known
        node_checks, problems, impairments = about_host = self._about_host()
        message = wire.Sync(
            seq=self._seq + 1,
            full=known is None,
            services=tuple((self._news() if known else registry.reports()).values()),
            removed=tuple(sorted(self.unsent_removals())) if known else (),
            admissions=tuple(admissions),
            node_checks=node_checks,
            problems=problems,
            acts=registry.acts,
            reload_done=self.reload_done,
            impairments=impairments,
            withdraws=True,
        )
        news = message.services or message.removed or message.admissions or message.acts
        if known and not news and known.about_host == about_host:
            return None
        self._seq, self._doubted = message.seq, False
        return message

    def confirm(
        self, message: wire.Sync, reply: wire.SyncReply, applications: Sequence[Application] = ()
    ) -> list[Refused | Clash | None]:
        """Takes in the server's answer. Returns how each application ended; None is success."""
        known = self._known = _Known() if message.full or self._known is None else self._known
        known.seq, known.about_host = message.seq, (message.node_checks, message.problems, message.impairments)
        admitted = (each.report for each in message.admissions if each.report.service.id not in reply.refusals)
        for service_id in message.removed:
            del known.services[service_id], known.digests[service_id]
        sent = {report.service.id: report for report in (*message.services, *admitted)}
        known.services |= sent
        known.digests |= {key: service_digest(report) for key, report in sent.items()}
        # The registry may have moved on meanwhile, even back to what the server had before.
        self._changed.update(sent, message.removed, self.registry.services if message.full else ())
        self._unjudged.update(sent)
        if message.acts:
            self.registry.acts = tuple(act for act in self.registry.acts if act.number > message.acts[-1].number)
        outcomes = [self._conclude(application, reply) for application in applications]
        self.receive(reply.orders)
        return outcomes

    def receive(self, orders: wire.ServiceOrders) -> None:
        """Orders come with replies and by the poll, in any order. The newest count."""
        self._unjudged.update(self._orders.verdicts, orders.verdicts)
        self._orders = max(self._orders, orders, key=lambda each: (each.seq, each.index))
        self.registry.in_maintenance = self._orders.in_maintenance
        self.apply_verdicts()

    def apply_verdicts(self) -> None:
        if self._known is None or self._orders.seq != self._known.seq:
            return
        unjudged = list(self._unjudged)
        self._unjudged.clear()
        for service_id in unjudged:
            held, report = self.registry.services.get(service_id), self._known.services.get(service_id)
            if held and report and (held.service.name, held.token) == (report.service.name, report.token):
                self.registry.set_verdict(service_id, self._orders.verdicts.get(service_id, wire.Verdict(wire.IN_SYNC)))

    def _about_host(self) -> _AboutHost:
        return self.registry.node_checks(), self.registry.problems, self.registry.impairments

    def _news(self) -> dict[str, ServiceReport]:
        """Also forgets the changes that have come to nothing."""
        known, news = self._known.services if self._known else {}, {}
        for key in sorted(self._changed):
            report = self.registry.report(key) if key in self.registry.services else None
            if report == known.get(key):
                self._changed.remove(key)
            elif report:
                news[key] = report
        return news

    def _conclude(self, application: Application, reply: wire.SyncReply) -> Refused | Clash | None:
        if refusal := reply.refusals.get(application.registration.service.id):
            return Refused(refusal)
        try:
            self.registry.admit(application)
        except Clash as clash:  # a file took the ID meanwhile; the next message puts the catalog right
            return clash
        return None
