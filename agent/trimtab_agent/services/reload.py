"""Brings the registry in line with the service files."""

from trimtab_agent.services.definitions import Registration
from trimtab_agent.services.files import ServiceFile
from trimtab_agent.services.registry import Clash, HeldService, Registry
from trimtab_agent.shared.services import FileProblem, is_maintenance
from trimtab_agent.shared.text import clip_output


def load_files(registry: Registry, files: list[ServiceFile]) -> None:
    """A file wins over an API registration of the same ID. What a faulty file defined before stays as it was."""
    before = registry.copy()
    registry.services = {key: held for key, held in registry.services.items() if not held.file}
    registry.checks = {key: held for key, held in registry.checks.items() if not held.file}
    faults = {file.path: file.problems + _load_file(registry, before, file) for file in files}
    registry.problems = tuple(
        FileProblem(path, clip_output("; ".join(messages)), _keep_last_good(registry, before, path))
        for path, messages in faults.items()
        if messages
    )
    owners = {"", *registry.services}
    registry.checks = {key: held for key, held in registry.checks.items() if held.service_id in owners}


def _load_file(registry: Registry, before: Registry, file: ServiceFile) -> list[str]:
    clashes = []
    for registration, token in file.services:
        try:
            _load_service(registry, before, registration, token, file.path)
        except Clash as clash:
            clashes.append(str(clash))
    for definition in file.node_checks:
        try:
            registry.refuse_taken_check(definition)
            registry.checks[definition.id] = before.carried_over(definition, file=file.path)
        except Clash as clash:
            clashes.append(str(clash))
    return clashes


def _load_service(registry: Registry, before: Registry, registration: Registration, token: str, path: str) -> None:
    service = registration.service
    registry.refuse_taken_service(service.id)
    for definition in registration.checks:
        registry.refuse_taken_check(definition)
    earlier = before.services.get(service.id)
    if earlier is None or earlier.service.name != service.name:
        # A new name needs its own verdict, and inherits nothing.
        checks = {each.id: Registry().carried_over(each, file=path) for each in registration.checks}
        registry.put(HeldService(service, token, path), checks)
        return
    # Checks that the API added to a file's service outlast a reload, and maintenance always does.
    checks = {key: held for key, held in registry.checks_of(service.id).items() if earlier.file or is_maintenance(key)}
    checks |= {each.id: before.carried_over(each, file=path) for each in registration.checks}
    registry.put(HeldService(service, token, path, earlier.verdict), checks)


def _keep_last_good(registry: Registry, before: Registry, path: str) -> tuple[str, ...]:
    """`path` is a file, or the config folder itself when that cannot be listed. Returns the IDs kept."""

    def came_from_it(file: str) -> bool:
        return file == path or file.startswith(path + "/")

    kept = [key for key, held in before.services.items() if came_from_it(held.file) and key not in registry.services]
    registry.services |= {key: before.services[key] for key in kept}
    for key, check in before.checks.items():
        if came_from_it(check.file) and check.service_id in ("", *kept):
            registry.checks.setdefault(key, check)
    return tuple(kept)
