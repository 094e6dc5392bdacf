"""Packages on Debian and its kin."""

import contextlib
import errno
import os
import re
from collections.abc import Sequence
from pathlib import Path

from trimtab_agent.config.engine.setting import ToolFailed
from trimtab_agent.config.resources.package.manager import Installed, Manager, Refused, Unavailable
from trimtab_agent.config.resources.tools import Answer
from trimtab_agent.shared.resources import Package

_LOCKS = ("/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock")
_JOURNAL = Path("/var/lib/dpkg/updates")
_FORMAT = "${Package}\t${Architecture}\t${Status}\t${Version}\t${Provides}\n"
_KEEP_CONFIGURATION = ("--force-confdef", "--force-confold")
_INSTALL = (
    *("apt-get", "install", "--yes", "--quiet"),
    "-oAPT::Cmd::Pattern-Only=true",  # or an unknown name with a "." is taken for a regular expression
    "-oAPT::Get::AutomaticRemove=false",
    "-oDpkg::Use-Pty=false",
    *(f"-oDpkg::Options::={option}" for option in _KEEP_CONFIGURATION),
)


class Apt(Manager):
    environment = {
        "DEBIAN_FRONTEND": "noninteractive",
        "APT_LISTBUGS_FRONTEND": "none",
        "APT_LISTCHANGES_FRONTEND": "none",
        "NEEDRESTART_MODE": "l",  # it only lists; a restart of the agent would cut the run short
        "UCF_FORCE_CONFFOLD": "1",
    }
    lock_messages = ("Could not get lock", "locked by another process")
    _held: frozenset[str] = frozenset()
    _native = ""

    def query(self, packages: Sequence[Package]) -> dict[str, Installed]:
        listing = self.call("dpkg-query", "--show", f"--showformat={_FORMAT}").checked()
        rows = [line.split("\t") for line in listing.splitlines()]
        self._native = next(architecture for name, architecture, *_ in rows if name == "dpkg")
        # What another program is upgrading just now is not broken, and a preview does not wait for it.
        is_in_flux = self.noop and _is_locked()
        provided: set[str] = set()
        installed, held = {}, set()
        for name, architecture, status, version, provides in rows:
            key, (selection, _, state) = self._plain(f"{name}:{architecture}"), status.split()
            if selection == "hold":
                held.add(key)
            if state not in ("not-installed", "config-files"):
                is_whole = state in ("installed", "triggers-pending", "triggers-awaited")
                installed[key] = Installed((version,), is_whole or is_in_flux)
                if installed[key].is_whole and provides:
                    provided.update(each.split()[0] for each in provides.split(","))
        self._held = frozenset(held)
        found = {each.path: installed[key] for each in packages if (key := self._plain(each.path)) in installed}
        others = [each.path for each in packages if each.path in provided and not (each.absent or each.path in found)]
        return found | dict.fromkeys(self._virtual(others), Installed())

    def _plain(self, name: str) -> str:
        return name.removesuffix(":all").removesuffix(f":{self._native}")

    def _virtual(self, names: list[str]) -> set[str]:
        """A provider does not stand in for a real package of the same name."""
        if not names:
            return set()
        records = self.call("apt-cache", "show", "--no-all-versions", "--", *names).output
        return set(names).difference(re.findall(r"^Package: (\S+)", records, re.MULTILINE))

    def wait_until_idle(self) -> bool:
        if not _is_locked():
            return False
        self.call("apt-get", "check")  # which needs the lock, and names its holder
        return True

    def prepare(self, packages: Sequence[Package]) -> None:
        if not all(each.absent for each in packages):
            answer = self.call("apt-get", "update", "--quiet", "--quiet", "--error-on=any")
            if answer.status:
                self.warn(ToolFailed("Some package lists could not be refreshed.", answer.said))
        if self._is_unfinished():
            answer = self.call("dpkg", *_KEEP_CONFIGURATION, "--configure", "--pending")
            if answer.status:
                answer = self.call(*_INSTALL, "--fix-broken", "--no-remove")
            outcome = "could not finish it" if answer.status else "has finished it"
            self.warn(ToolFailed(f"dpkg had unfinished work, and the agent {outcome}.", answer.said))

    def _is_unfinished(self) -> bool:
        states = self.call("dpkg-query", "--show", "--showformat=${db:Status-Status}\n").output.split()
        return any(_JOURNAL.glob("[0-9]*")) or not {"half-configured", "half-installed", "unpacked"}.isdisjoint(states)

    def check(self, packages: Sequence[Package]) -> None:
        for name in (each.path for each in packages if self._plain(each.path) in self._held):
            raise Refused(f'{name} is held, and the agent leaves it so. Lift that with "apt-mark unhold {name}".', "")
        answer = self.call(*_INSTALL, "--simulate", *_arguments(packages))
        if answer.status:
            raise Unavailable(answer.failure().summary, answer.said)
        removed = {self._plain(name) for name in re.findall(r"^(?:Remv|Purg) (\S+)", answer.output, re.MULTILINE)}
        if others := sorted(removed.difference(self._plain(each.path) for each in packages if each.absent)):
            cure = 'If they may go, declare them with "ensure: absent" next to this package.'
            raise Refused(f"apt-get would also remove {', '.join(others)}, so nothing is changed. {cure}", "")

    def commit(self, packages: Sequence[Package]) -> Answer:
        guard = [] if any(each.absent for each in packages) else ["--no-remove"]
        return self.call(*_INSTALL, *guard, *_arguments(packages))


def _arguments(packages: Sequence[Package]) -> list[str]:
    def spelt(package: Package) -> str:
        if package.absent:
            return f"{package.path}-"
        return f"{package.path}={package.version}" if package.version else package.path

    return [*(["--allow-downgrades"] if any(each.version for each in packages) else []), "--", *map(spelt, packages)]


def _is_locked() -> bool:
    for path in _LOCKS:
        with contextlib.suppress(OSError), open(path, "rb") as lock:  # only root may open it
            try:
                os.lockf(lock.fileno(), os.F_TEST, 0)
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    return True
    return False
