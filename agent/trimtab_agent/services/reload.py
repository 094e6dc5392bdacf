"""Brings the registry in line with the service files.

Each definition replaces its predecessor whole or not at all. A service never stays with only some of its checks,
because it would then pass when it should not.
"""

from collections import defaultdict
from collections.abc import Set
from dataclasses import replace

from trimtab_agent.services.files import FileService, ServiceFile
from trimtab_agent.services.registry import Clash, HeldCheck, HeldService, Registry
from trimtab_agent.shared.definitions import CheckDefinition
from trimtab_agent.shared.services import FileProblem, is_maintenance
from trimtab_agent.shared.text import clip_output, quoted

EMPTIED = "the file has become empty; restore it, or delete it to remove what it defined"


def load_files(registry: Registry, files: list[ServiceFile]) -> None:
    """What a faulty file defined before stays as it was, and so does whatever holds an ID that a file now wants."""
    in_use = {each.file for each in registry.services.values()} | {each.file for each in registry.checks.values()}
    # A failed write or a full disk leaves an empty file, so that is no way to ask for a removal.
    files = [replace(file, problems=[EMPTIED]) if file.is_empty and file.path in in_use else file for file in files]
    reload = _Reload(registry)
    reload.drop_what_is_gone(files)
    waiting: list[tuple[ServiceFile, FileService | CheckDefinition]]
    waiting = [(file, service) for file in files for service in file.services]
    waiting += [(file, check) for file in files for check in _loose_checks(file)]
    while True:
        # One definition may free an ID that another needs, so go round until none more fits.
        clashes = [(file, each, clash) for file, each in waiting if (clash := reload.apply(each, file.path))]
        if len(clashes) == len(waiting):
            break
        waiting = [(file, definition) for file, definition, _ in clashes]
    faults = {file.path: list(file.problems) for file in files}
    for file, _, clash in clashes:
        faults[file.path].append(clash)
    kept = reload.left_unchanged()
    registry.problems = tuple(
        FileProblem(path, clip_output("; ".join(messages)), tuple(kept[path]))
        for path, messages in faults.items()
        if messages
    )


def _loose_checks(file: ServiceFile) -> list[CheckDefinition]:
    """Those that are not part of a service in the same file."""
    return [*file.node_checks, *file.outside_checks]


def _sources(file: str) -> tuple[str, str]:
    """A fault is a file's, or its folder's when that cannot be listed."""
    return file, file.rpartition("/")[0]


class _Reload:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._before = registry.copy()
        self._new_services: set[str] = set()
        self._new_loose_checks: set[str] = set()
        self._gone_checks: set[str] = set()

    def drop_what_is_gone(self, files: list[ServiceFile]) -> None:
        services = {(file.path, each.registration.service.id) for file in files for each in file.services}
        loose = {(file.path, each.id, each.service_id) for file in files for each in _loose_checks(file)}
        faulty = {file.path for file in files if file.problems}

        def is_gone(defined: Set[tuple[str, ...]], file: str, *key: str) -> bool:
            return bool(file) and (file, *key) not in defined and faulty.isdisjoint(_sources(file))

        for key, check in self._before.checks.items():
            if self._was_loose(check) and is_gone(loose, check.file, key, check.service_id):
                self._registry.remove_check(key)
                self._gone_checks.add(key)
        for key, service in self._before.services.items():
            if is_gone(services, service.file, key):
                self._registry.remove_service(key)

    def apply(self, definition: FileService | CheckDefinition, path: str) -> str:
        """Returns why it does not fit, or nothing."""
        try:
            if isinstance(definition, FileService):
                self._put_service(definition, path)
            else:
                self._put_loose_check(definition, path)
        except Clash as clash:
            return str(clash)
        return ""

    def left_unchanged(self) -> dict[str, list[str]]:
        """Service IDs, by their source."""
        kept = defaultdict(list)
        for key, held in self._registry.services.items():
            if held.file and key not in self._new_services:
                for source in _sources(held.file):
                    kept[source].append(key)
        return kept

    def _was_loose(self, check: HeldCheck) -> bool:
        return bool(check.file) and (not check.service_id or self._before.services[check.service_id].file != check.file)

    def _put_loose_check(self, definition: CheckDefinition, path: str) -> None:
        replaces = "" if definition.id in self._new_loose_checks else path
        self._registry.refuse_taken_check(definition, replaces)
        if service_id := definition.service_id:
            if service_id not in self._new_services:
                raise Clash(f"the check {quoted(definition.id)} is for {quoted(service_id)}, which did not load")
            self._registry.refuse_one_check_too_many(definition)
        earlier = self._before.services.get(service_id)
        if earlier and earlier.service.name != self._registry.services[service_id].service.name:
            self._registry.put_check(HeldCheck.new(definition, file=path))
        else:
            self._registry.put_check(self._before.carried_over(definition, file=path))
        self._new_loose_checks.add(definition.id)

    def _put_service(self, definition: FileService, path: str) -> None:
        service, checks = definition.registration.service, definition.registration.checks
        replaces = "" if service.id in self._new_services else path
        self._registry.refuse_taken_service(service.id, replaces)
        for check in checks:
            self._registry.refuse_taken_check(check, replaces)
        earlier = self._before.services.get(service.id)
        earlier_checks = self._before.checks_of(service.id)
        # What other files add stays for now, since a faulty one would not add it again.
        outside = {
            key: held for key, held in earlier_checks.items() if self._was_loose(held) and key not in self._gone_checks
        }
        if earlier and earlier.service.name == service.name:
            # Checks that the API added to a file's service outlast a reload, and maintenance always does.
            added = {key: held for key, held in earlier_checks.items() if not held.file}
            held_checks = {key: held for key, held in added.items() if earlier.file or is_maintenance(key)}
            held_checks |= outside | {each.id: self._before.carried_over(each, file=path) for each in checks}
            self._registry.put(HeldService(service, definition.token, path, earlier.verdict), held_checks)
        elif earlier and not earlier.file:
            raise Clash(f"the service ID {quoted(service.id)} belongs to {quoted(earlier.service.name)}, from the API")
        else:  # a new name needs its own verdict, and inherits nothing
            held_checks = {key: HeldCheck.new(held.definition, file=held.file) for key, held in outside.items()}
            held_checks |= {each.id: HeldCheck.new(each, file=path) for each in checks}
            self._registry.put(HeldService(service, definition.token, path), held_checks)
        self._new_services.add(service.id)
