"""Reads the service files in the agent's config folder. A bad file, or a bad service in one, spoils no other."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

from trimtab_agent.shared.consul_config import PARSERS, read_config
from trimtab_agent.shared.credentials import bare_secret, proof_of
from trimtab_agent.shared.definitions import CheckDefinition, Registration, read_check, read_service
from trimtab_agent.shared.documents import MAX_DOCUMENT_BYTES, decode
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.text import one_line, quoted
from trimtab_agent.shared.tree import BadInput

log = logging.getLogger(__name__)


@dataclass
class FileService:
    registration: Registration
    token: str  # its proof


@dataclass
class ServiceFile:
    path: str
    services: list[FileService] = field(default_factory=list)
    node_checks: list[CheckDefinition] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    is_empty: bool = False
    # Checks for the services of other files, each with the fault to report if no file has its service.
    outside_checks: dict[CheckDefinition, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ConfigFolder:
    path: Path | None
    default_token: str = field(default="", repr=False)
    allow_scripts: bool = False
    managed: Path | None = None  # where runs write the environment's services, which need no token

    def read(self) -> list[ServiceFile]:
        managed = ConfigFolder(self.managed, allow_scripts=self.allow_scripts)
        files = self._read_folder() + managed._read_folder()
        defined = {each.registration.service.id for file in files for each in file.services}
        return [_unless_unmatched(file, defined) for file in files]

    @property
    def default_proof(self) -> str:
        return proof_of(bare_secret(self.default_token))

    def stamps(self) -> list[tuple[object, ...]]:
        """Differs once a service file has been added, removed or changed, or the link to one."""
        try:
            paths = sorted(self.path.iterdir()) if self.path else []
        except OSError as error:
            return [(error.errno,)]
        return [_stamp(path) for path in paths if path.suffix.lower() in PARSERS and not path.name.startswith(".")]

    def _read_folder(self) -> list[ServiceFile]:
        if self.path is None:
            return []
        try:
            paths = sorted(path for path in self.path.iterdir() if not path.name.startswith("."))
        except OSError as error:
            return [ServiceFile(one_line(str(self.path)), problems=[f"cannot list this folder: {error.strerror}"])]
        if skipped := [one_line(path.name) for path in paths if path.suffix.lower() not in PARSERS]:
            log.warning("%s: skipping what does not end in .hcl or .json: %s.", self.path, ", ".join(skipped))
        return [self._read_file(path) for path in paths if path.suffix.lower() in PARSERS]

    def _read_file(self, path: Path) -> ServiceFile:
        file = ServiceFile(one_line(str(path)))
        try:
            config = read_config(decode(_contents(path)), path.suffix.lower())
            if config is None:
                return ServiceFile(file.path, is_empty=True)
            services, checks, settings = config
            if settings:
                log.warning("%s: ignoring these settings of Consul's own agent: %s.", file.path, ", ".join(settings))
            for block in services:
                self._add_service(file, block)
            for block in checks:
                self._add_check(file, block)
        except BadInput as error:
            # A faulty check at the top level may be any service's, and none may load without its check.
            return ServiceFile(file.path, problems=[*file.problems, str(error)])
        return file

    def _add_service(self, file: ServiceFile, block: Fields) -> None:
        try:
            token = proof_of(bare_secret(block.text("token") or self.default_token))
            file.services.append(FileService(read_service(block, allow_scripts=self.allow_scripts), token))
        except BadInput as error:
            file.problems.append(str(error))

    def _add_check(self, file: ServiceFile, block: Fields) -> None:
        check = read_check(block, allow_scripts=self.allow_scripts, needs_name=False)
        if not check.service_id:
            file.node_checks.append(check)
            return
        owner = next((each for each in file.services if each.registration.service.id == check.service_id), None)
        if owner is None:
            fault = f"{quoted(check.service_id)} is not the ID of a service in any file that loads"
            file.outside_checks[check] = str(block.error("service_id", fault))
            return
        if any(other.id == check.id for other in owner.registration.checks):
            raise block.error("id", f"{quoted(check.id)} is used twice")
        owner.registration = Registration(owner.registration.service, (*owner.registration.checks, check))


def _unless_unmatched(file: ServiceFile, defined: set[str]) -> ServiceFile:
    """A check with a misspelt service may be meant for any of its file's, and none may load without its check."""
    faults = [fault for check, fault in file.outside_checks.items() if check.service_id not in defined]
    return ServiceFile(file.path, problems=file.problems + faults) if faults else file


def _stamp(path: Path) -> tuple[object, ...]:
    try:
        status = path.stat()
    except OSError as error:
        return path.name, error.errno
    return path.name, status.st_ino, status.st_size, status.st_ctime_ns


def _contents(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise BadInput("not a regular file")
        with path.open("rb") as file:
            return file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot be read: {error.strerror}") from None
