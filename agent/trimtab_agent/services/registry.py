"""What this host has: its services and checks. Plain state, with no I/O and no clock."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from trimtab_agent.shared import wire
from trimtab_agent.shared.definitions import CheckDefinition, Registration
from trimtab_agent.shared.services import (
    MAX_CHECKS_PER_SERVICE,
    MAX_SERVICES_PER_HOST,
    Check,
    FileProblem,
    Service,
    ServiceReport,
    Status,
    host_digest,
    is_maintenance,
    service_digest,
)
from trimtab_agent.shared.text import clip_output, quoted

MAX_UNSENT_ACTS = 1000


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
    expires_at: float = 0  # a TTL's end by the wall clock, used only to carry it over a restart

    @property
    def service_id(self) -> str:
        return self.definition.service_id

    def result(self) -> Check:
        definition = self.definition
        return Check(definition.id, definition.name, definition.type, self.status, self.output, definition.notes)


@dataclass(frozen=True)
class Application:
    """A registration that waits for the server's word."""

    registration: Registration
    token: str
    replace_checks: bool = False


class Registry(msgspec.Struct):
    services: dict[str, HeldService] = {}
    checks: dict[str, HeldCheck] = {}
    problems: tuple[FileProblem, ...] = ()
    acts: tuple[wire.Act, ...] = ()
    last_act: int = 0

    def copy(self) -> "Registry":
        return replace(self, services=dict(self.services), checks=dict(self.checks))

    def restore(self, earlier: "Registry") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(earlier, name))

    def checks_of(self, service_id: str) -> dict[str, HeldCheck]:
        """With an empty ID, the node's own checks."""
        return {key: held for key, held in self.checks.items() if held.definition.service_id == service_id}

    def may_run(self, check: HeldCheck) -> bool:
        return not check.service_id or self.services[check.service_id].is_listed

    def reports(self) -> dict[str, ServiceReport]:
        return Reporter().reports(self)

    def node_checks(self) -> tuple[Check, ...]:
        return _results(self.checks_of("").values())

    def digest(self) -> str:
        return host_digest(map(service_digest, self.reports().values()), self.node_checks(), self.problems)

    def admission(self, application: Application) -> wire.Admission:
        """The service as it would stand once admitted. Raises Clash if it cannot."""
        held, checks = self._planned(application)
        scripts = [check.definition for check in checks.values() if check.definition.type == "script"]
        return wire.Admission(_report(held, checks.values()), new_script=not all(map(self.has_check, scripts)))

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
        for check_id in self.checks_of(service_id):
            del self.checks[check_id]

    def add_check(self, definition: CheckDefinition, token: str) -> None:
        self.refuse_taken_check(definition)
        if len(self.checks_of(definition.service_id).keys() | {definition.id}) > MAX_CHECKS_PER_SERVICE:
            raise Clash(f"a service or host can have at most {MAX_CHECKS_PER_SERVICE} checks")
        self.checks[definition.id] = self.carried_over(definition, "" if definition.service_id else token)

    def set_result(self, check_id: str, status: Status, output: str, expires_at: float = 0) -> None:
        held = self.checks[check_id]
        self.checks[check_id] = replace(held, status=status, output=clip_output(output), expires_at=expires_at)

    def set_verdict(self, service_id: str, verdict: wire.Verdict) -> None:
        held = self.services[service_id]
        if verdict.sync == wire.EVICTED and not held.file:
            self.remove_service(service_id)
        elif verdict != held.verdict:
            self.services[service_id] = replace(held, verdict=verdict)
            if verdict.sync in wire.UNLISTED:
                # Its checks stop here, and an old result must not be listed if it is granted later.
                for key, check in self.checks_of(service_id).items():
                    self.checks[key] = HeldCheck(check.definition, check.definition.initial, file=check.file)

    def note_act(self, token: str, action: str, subject: str) -> None:
        self.last_act += 1
        self.acts = (*self.acts, wire.Act(self.last_act, token, action, subject))[-MAX_UNSENT_ACTS:]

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
        for check_id in self.checks_of(held.service.id):
            del self.checks[check_id]
        self.services[held.service.id] = held
        self.checks |= checks

    def carried_over(self, definition: CheckDefinition, token: str = "", file: str = "") -> HeldCheck:
        """A check that is defined again keeps its result, so that a repeated registration does not flap."""
        held = self.checks.get(definition.id)
        if held is None or held.definition.type != definition.type or held.service_id != definition.service_id:
            return HeldCheck(definition, definition.initial, token=token, file=file)
        return replace(held, definition=definition, token=token, file=file)

    def refuse_taken_service(self, service_id: str, own_file: str = "") -> None:
        """Only the file that defined a thing can define it again."""
        held = self.services.get(service_id)
        if held and held.file not in ("", own_file):
            raise Clash(f"the service ID {quoted(service_id)} is already defined in {held.file}")
        if held is None and len(self.services) >= MAX_SERVICES_PER_HOST:
            raise Clash(f"a host can have at most {MAX_SERVICES_PER_HOST} services")

    def refuse_taken_check(self, definition: CheckDefinition, own_file: str = "") -> None:
        held = self.checks.get(definition.id)
        if held is None:
            return
        if held.file not in ("", own_file):
            raise Clash(f"the check ID {quoted(definition.id)} is already defined in {held.file}")
        if (owner := held.service_id) != definition.service_id:
            whose = f"the service {quoted(owner)}" if owner else "the host"
            raise Clash(f"the check ID {quoted(definition.id)} already belongs to {whose}")


class Reporter:
    """Builds a service's report again only when it or its checks have changed."""

    def __init__(self) -> None:
        self._built: dict[str, tuple[tuple[HeldService, list[HeldCheck]], ServiceReport]] = {}

    def reports(self, registry: Registry) -> dict[str, ServiceReport]:
        checks = defaultdict(list)
        for check in registry.checks.values():
            checks[check.definition.service_id].append(check)
        earlier, self._built = self._built, {}
        for key, held in registry.services.items():
            parts, known = (held, checks[key]), earlier.get(key)
            self._built[key] = known if known and known[0] == parts else (parts, _report(*parts))
        return {key: report for key, (_, report) in self._built.items()}


def _results(checks: Iterable[HeldCheck]) -> tuple[Check, ...]:
    return tuple(sorted((held.result() for held in checks), key=lambda check: check.id))


def _report(held: HeldService, checks: Iterable[HeldCheck]) -> ServiceReport:
    return ServiceReport(held.service, _results(checks), held.token, held.file)
