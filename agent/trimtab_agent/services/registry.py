"""What this host has: its services and checks. Plain state, with no I/O and no clock."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from trimtab_agent.shared import wire
from trimtab_agent.shared.addresses import join_address
from trimtab_agent.shared.definitions import CheckDefinition, Registration
from trimtab_agent.shared.services import (
    MAX_CHECKS_PER_SERVICE,
    MAX_SERVICES_PER_HOST,
    Check,
    FileProblem,
    Impairment,
    Service,
    ServiceReport,
    Status,
    host_digest,
    is_maintenance,
    service_digest,
)
from trimtab_agent.shared.text import clip_output, quoted

MAX_UNSENT_ACTS = 1000
_TOLD = ("ttl", "maintenance")  # the agent finds out the status of any other type


class Clash(Exception):
    """A change that does not fit with what the host already has."""


class HeldService(msgspec.Struct, frozen=True, omit_defaults=True):
    service: Service
    token: str
    file: str = ""
    verdict: wire.Verdict | None = None  # None until the server has judged it

    @property
    def is_listed(self) -> bool:
        return self.verdict is not None and self.verdict.sync not in wire.UNLISTED


class HeldCheck(msgspec.Struct, frozen=True, omit_defaults=True):
    definition: CheckDefinition
    status: Status
    output: str = ""
    token: str = ""  # for a node check; a service's checks belong to the service's token
    file: str = ""
    expires_at: float = 0  # a TTL's end by the steady clock, used only to carry it over a restart
    awaited: bool = False  # its status is not from a recent probe
    reaped: bool = False  # it has been critical for its DeregisterCriticalServiceAfter

    @classmethod
    def new(cls, definition: CheckDefinition, token: str = "", file: str = "") -> "HeldCheck":
        return cls(definition, definition.initial, token=token, file=file, awaited=definition.type not in _TOLD)

    @property
    def service_id(self) -> str:
        return self.definition.service_id

    def result(self) -> Check:
        definition = self.definition
        told = self.status, self.output, definition.notes, _endpoint(definition), self.awaited
        return Check(definition.id, definition.name, definition.type, *told)


@dataclass(frozen=True)
class Application:
    """A registration that waits for the server's word."""

    registration: Registration
    token: str
    replace_checks: bool = False


class Registry(msgspec.Struct, dict=True):
    """Only its methods may change `services` and `checks`, since they keep an index and tell its followers."""

    services: dict[str, HeldService] = {}
    checks: dict[str, HeldCheck] = {}
    problems: tuple[FileProblem, ...] = ()
    acts: tuple[wire.Act, ...] = ()
    last_act: int = 0
    impairments: tuple[Impairment, ...] = ()
    in_maintenance: bool = False  # by the server's last word. Maintenance through the agent's own API is a check.

    @cached_property
    def _checks_by_service(self) -> dict[str, dict[str, HeldCheck]]:
        index: dict[str, dict[str, HeldCheck]] = defaultdict(dict)
        for key, held in self.checks.items():
            index[held.service_id][key] = held
        return index

    @cached_property
    def _followers(self) -> list[set[str]]:
        return []

    def follow(self, *, everything: bool = False) -> set[str]:
        """A set that gains the ID of each service that changes, or "" for the host's checks. Its taker empties it."""
        self._followers.append({"", *self.services} if everything else set())
        return self._followers[-1]

    def copy(self) -> "Registry":
        of_host = self.problems, self.acts, self.last_act, self.impairments, self.in_maintenance
        return Registry(dict(self.services), dict(self.checks), *of_host)

    def restore(self, earlier: "Registry") -> None:
        for key in {"", *self.services, *earlier.services}:
            if (self.services.get(key), self.checks_of(key)) != (earlier.services.get(key), earlier.checks_of(key)):
                self._touch(key)
        for name in self.__struct_fields__:
            setattr(self, name, getattr(earlier, name))
        del self._checks_by_service

    def checks_of(self, service_id: str) -> dict[str, HeldCheck]:
        """With an empty ID, the node's own checks."""
        return dict(self._checks_by_service.get(service_id, {}))

    def may_run(self, check: HeldCheck) -> bool:
        return not check.service_id or self.services[check.service_id].is_listed

    def reports(self) -> dict[str, ServiceReport]:
        return {key: self.report(key) for key in self.services}

    def report(self, service_id: str) -> ServiceReport:
        return _report(self.services[service_id], self.checks_of(service_id).values())

    def node_checks(self) -> tuple[Check, ...]:
        return _results(self.checks_of("").values())

    def digest(self) -> str:
        digests = map(service_digest, self.reports().values())
        return host_digest(digests, self.node_checks(), self.problems, self.impairments)

    def admission(self, application: Application) -> wire.Admission:
        """The service as it would stand once admitted. Raises Clash if it cannot."""
        held, checks = self._planned(application)
        new = {check.definition.type for check in checks.values() if not self.has_check(check.definition)}
        return wire.Admission(_report(held, checks.values()), new_script="script" in new, new_check=bool(new))

    def admit(self, application: Application) -> None:
        self.put(*self._planned(application))

    def is_repeat(self, application: Application) -> bool:
        """Whether this is what the catalog already has, from the same token."""
        held, checks = self._planned(application)
        current = self.services.get(held.service.id)
        if current is None or not current.is_listed:
            return False
        return (current.service, current.token, self.checks_of(held.service.id)) == (held.service, held.token, checks)

    def has_check(self, definition: CheckDefinition) -> bool:
        return definition.id in self.checks and self.checks[definition.id].definition == definition

    def remove_service(self, service_id: str) -> None:
        del self.services[service_id]
        self._touch(service_id)
        for check_id in self.checks_of(service_id):
            self.remove_check(check_id)

    def put_check(self, held: HeldCheck) -> None:
        key = held.definition.id
        if (earlier := self.checks.get(key)) == held:
            return
        if earlier and earlier.service_id != held.service_id:
            self.remove_check(key)
        self._checks_by_service[held.service_id][key] = self.checks[key] = held
        self._touch(held.service_id)

    def remove_check(self, check_id: str) -> None:
        index, service_id = self._checks_by_service, self.checks[check_id].service_id
        del self.checks[check_id], index[service_id][check_id]
        if not index[service_id]:
            del index[service_id]
        self._touch(service_id)

    def reap(self, check_id: str) -> None:
        """What a file declares is only withdrawn, and still checked: nothing else would bring it back."""
        held = self.checks[check_id]
        if self.services[held.service_id].file:
            self.put_check(replace(held, reaped=True))
        else:
            self.remove_service(held.service_id)

    def add_check(self, definition: CheckDefinition, token: str) -> None:
        self.refuse_taken_check(definition)
        self.refuse_one_check_too_many(definition)
        self.put_check(self.carried_over(definition, "" if definition.service_id else token))

    def set_result(self, check_id: str, status: Status, output: str, expires_at: float = 0) -> None:
        held = self.checks[check_id]
        output = clip_output(output).encode()[: held.definition.output_max_size].decode(errors="ignore")
        reaped = held.reaped and status == "critical"
        self.put_check(replace(held, status=status, output=output, expires_at=expires_at, awaited=False, reaped=reaped))

    def set_unproven(self, check_id: str, output: str) -> None:
        """Good news needs a recent result. Bad news stands until there is one."""
        if (held := self.checks[check_id]).status == "passing":
            self.put_check(replace(held, status="warning", output=output, awaited=True))

    def set_verdict(self, service_id: str, verdict: wire.Verdict) -> None:
        held = self.services[service_id]
        if verdict.sync == wire.EVICTED and not held.file:
            self.remove_service(service_id)
        elif verdict != held.verdict:
            self.services[service_id] = replace(held, verdict=verdict)
            self._touch(service_id)
            if verdict.sync in wire.UNLISTED:
                # Its checks stop here, and an old result must not be listed if it is granted later.
                for check in self.checks_of(service_id).values():
                    self.put_check(HeldCheck.new(check.definition, file=check.file))

    def note_act(self, token: str, action: str, subject: str) -> None:
        self.last_act += 1
        self.acts = (*self.acts, wire.Act(self.last_act, token, action, subject))[-MAX_UNSENT_ACTS:]

    def _touch(self, service_id: str) -> None:
        for follower in self._followers:
            follower.add(service_id)

    def _planned(self, application: Application) -> tuple[HeldService, dict[str, HeldCheck]]:
        service = application.registration.service
        self.refuse_taken_service(service.id)
        # As in Consul, checks that a new registration does not mention stay, unless the caller says otherwise.
        checks = self.checks_of(service.id)
        if application.replace_checks:
            checks = {key: held for key, held in checks.items() if is_maintenance(key)}
        for definition in application.registration.checks:
            self.refuse_taken_check(definition)
            checks[definition.id] = self.carried_over(definition)
        if len(checks) > MAX_CHECKS_PER_SERVICE:
            raise Clash(f"a service can have at most {MAX_CHECKS_PER_SERVICE} checks")
        return HeldService(service, application.token, verdict=wire.Verdict(wire.IN_SYNC)), checks

    def put(self, held: HeldService, checks: dict[str, HeldCheck]) -> None:
        key = held.service.id
        for check_id in self.checks_of(key).keys() - checks.keys():
            self.remove_check(check_id)
        if self.services.get(key) != held:
            self.services[key] = held
            self._touch(key)
        for check in checks.values():
            self.put_check(check)

    def carried_over(self, definition: CheckDefinition, token: str = "", file: str = "") -> HeldCheck:
        """A check that is defined again keeps its result, so that a repeated registration does not flap."""
        held = self.checks.get(definition.id)
        if held is None or _subject(held.definition) != _subject(definition):
            return HeldCheck.new(definition, token, file)
        reaped = held.reaped and bool(definition.deregister_after)
        return replace(held, definition=definition, token=token, file=file, reaped=reaped)

    def refuse_taken_service(self, service_id: str, own_file: str = "") -> None:
        """Only the file that defined a thing can define it again."""
        held = self.services.get(service_id)
        if held and held.file not in ("", own_file):
            raise Clash(f"the service ID {quoted(service_id)} is already defined in {held.file}")
        if held is None and len(self.services) >= MAX_SERVICES_PER_HOST:
            raise Clash(f"a host can have at most {MAX_SERVICES_PER_HOST} services")

    def refuse_one_check_too_many(self, definition: CheckDefinition) -> None:
        if len(self.checks_of(definition.service_id).keys() | {definition.id}) > MAX_CHECKS_PER_SERVICE:
            raise Clash(f"a service or host can have at most {MAX_CHECKS_PER_SERVICE} checks")

    def refuse_taken_check(self, definition: CheckDefinition, own_file: str = "") -> None:
        held = self.checks.get(definition.id)
        if held is None:
            return
        if held.file not in ("", own_file):
            raise Clash(f"the check ID {quoted(definition.id)} is already defined in {held.file}")
        if (owner := held.service_id) != definition.service_id:
            whose = f"the service {quoted(owner)}" if owner else "the host"
            raise Clash(f"the check ID {quoted(definition.id)} already belongs to {whose}")


def _subject(definition: CheckDefinition) -> tuple[str, ...]:
    """A result says nothing of a check that differs in these."""
    return definition.type, definition.service_id, definition.alias_node, definition.alias_service


def _endpoint(definition: CheckDefinition) -> str:
    if definition.type != "http":
        return clip_output(definition.target)
    try:
        url = urlsplit(definition.target)
        return clip_output(join_address(url.hostname or "", url.port or (443 if url.scheme == "https" else 80)))
    except ValueError:
        return ""


def _results(checks: Iterable[HeldCheck]) -> tuple[Check, ...]:
    return tuple(sorted((held.result() for held in checks), key=lambda check: check.id))


def _report(held: HeldService, checks: Collection[HeldCheck]) -> ServiceReport:
    return ServiceReport(held.service, _results(checks), held.token, held.file, any(each.reaped for each in checks))
