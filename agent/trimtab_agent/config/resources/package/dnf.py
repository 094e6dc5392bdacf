"""Packages on Fedora, RHEL and their kin."""

from collections import defaultdict
from collections.abc import Sequence

from trimtab_agent.config.resources.package.manager import Installed, Manager, Refused, Unavailable
from trimtab_agent.config.resources.tools import Answer
from trimtab_agent.shared.resources import Package

_FORMAT = "%{NAME}\t%{ARCH}\t%{EPOCHNUM}\t%{VERSION}\t%{RELEASE}\t[%{PROVIDENAME} ]\n"
_DNF = ("dnf", "--assumeyes", "--quiet")


class Dnf(Manager):
    lock_messages = ("transaction lock", "already running", "already locked")

    def query(self, packages: Sequence[Package]) -> dict[str, Installed]:
        listing = self.call("rpm", "--query", "--all", "--nodigest", "--nosignature", "--queryformat", _FORMAT)
        versions: dict[str, list[str]] = defaultdict(list)  # a kernel is there in several
        provided = set()
        for line in listing.checked().splitlines():
            name, architecture, epoch, version, release, provides = line.split("\t")
            for key in (name, f"{name}.{architecture}"):
                versions[key] += [f"{version}-{release}", version, f"{epoch}:{version}-{release}", f"{epoch}:{version}"]
            provided.update(provides.split())
        return {
            each.path: Installed(tuple(versions.get(each.path, ())))
            for each in packages
            if each.path in versions or (each.path in provided and not each.absent)
        }

    def wait_until_idle(self) -> bool:
        """rpm lists no package that is half there, and each call of dnf waits for the lock."""
        return False

    def prepare(self, packages: Sequence[Package]) -> None:
        if _to_install(packages):
            self.call(*_DNF, "clean", "expire-cache").checked()

    def check(self, packages: Sequence[Package]) -> None:
        removals, installs = _to_remove(packages), _to_install(packages)
        if removals and (answer := self.call("rpm", "--erase", "--test", "--allmatches", "--", *removals)).status:
            cure = 'If those may go, declare them with "ensure: absent" next to this package.'
            if "is needed by" in answer.errors:
                raise Refused(f"Other packages need it, so nothing is changed. {cure}", answer.said)
            raise Refused(answer.failure().summary, answer.said)
        if installs and not self.noop:
            in_the_way = ["--allowerasing"] if removals else []  # they are gone before the real install
            answer = self.call(*_DNF, "install", "--downloadonly", *in_the_way, *installs)
            if answer.status:
                raise Unavailable(answer.failure().summary, answer.said)

    def commit(self, packages: Sequence[Package]) -> Answer:
        """dnf has no one command that both removes and installs."""
        removals, installs = _to_remove(packages), _to_install(packages)
        answers = []
        if removals:
            only_these = ("--setopt=clean_requirements_on_remove=false", "--disablerepo=*")
            answers.append(self.call(*_DNF, "remove", *only_these, *removals))
        if installs:
            answers.append(self.call(*_DNF, "install", *installs))
        return next((each for each in answers if each.status), answers[-1])


def _to_remove(packages: Sequence[Package]) -> list[str]:
    return [each.path for each in packages if each.absent]


def _to_install(packages: Sequence[Package]) -> list[str]:
    return [f"{each.path}-{each.version}" if each.version else each.path for each in packages if not each.absent]
