"""Plays rounds, and keeps the score."""

import random
import re
import time
from dataclasses import dataclass, field

import httpx

from apps.findings.kinds import Kind
from tests.support.cluster import ON_CALL
from tests.support.promise.disturbances import DISTURBANCES
from tests.support.promise.faults import FAMILIES
from tests.support.promise.hosts import PATIENCE
from tests.support.smtp import body, told_of
from tests.support.waiting import until

BLINDNESS_BOUND = 35  # seconds that /healthz/full may take to fail, added to every fault's bound
MAIL_BOUND = 90
ADMITTED_SECONDS = 12  # a disturbance need not last once /healthz/full has failed for so long
LOOK_SECONDS = 0.5


@dataclass
class Score:
    faults: int = 0
    missed: list = field(default_factory=list)
    false: list = field(default_factory=list)


@dataclass
class _Case:
    """Its times count only while Trimtab claims to see, and for the mail only while mail is taken."""

    fault: object
    earlier_mails: int
    unreported: float = 0
    unmailed: float = 0
    is_reported: bool = False
    is_mailed: bool = False
    miss: str = ""

    @property
    def is_closed(self):
        return bool(self.miss) or self.is_mailed


class PromiseRun:
    """The seed fixes what is broken, where and under which disturbance, but not the timing."""

    def __init__(self, install, hosts, image, seed, say=print, slack=0):
        """`slack` is added to every bound, where the machine is busy with other tests."""
        self._slack = slack
        self.install, self.server, self.score = install, install.server, Score()
        self._hosts, self._image, self._dice, self._say = hosts, image, random.Random(seed), say
        self._openings = set()
        self._cases, self._looked_at, self._green_at = [], 0, 0

    def play(self, disturbances=DISTURBANCES):
        self._score_findings("start", [])
        for name in self._dice.sample(sorted(disturbances), len(disturbances)):
            if not self._play_round(name):
                break
        return self.score

    def _play_round(self, name):
        """Returns whether Trimtab came back from it."""
        dice, self._cases = self._dice, []
        hosts = dice.sample(self._hosts, len(FAMILIES))
        faults = [
            dice.choice(kinds)(self.server, host, self._image) for kinds, host in zip(FAMILIES, hosts, strict=True)
        ]
        dice.shuffle(faults)
        early, shortest = dice.randint(0, len(faults)), dice.uniform(5, 25)
        self._looked_at = self._green_at = time.monotonic()
        self._inflict(faults[:early])
        with DISTURBANCES[name](self.install, dice) as detail:
            name, ends = f"{name} {detail}".strip(), time.monotonic() + shortest
            self._inflict(faults[early:])
            self._watch(lambda: time.monotonic() > ends and (self._is_admitted(ADMITTED_SECONDS) or self._is_decided()))
        self._green_at = time.monotonic()
        self._watch(self._has_ended)
        is_back = not self._is_admitted(PATIENCE)
        self._score_cases(name)
        for fault in faults:
            fault.mend()
        if is_back:
            self._tidy_up(name, faults)
        return is_back

    def _inflict(self, faults):
        for fault in faults:
            earlier_mails = len(self._mails())
            fault.inflict()
            self._look()
            self._cases.append(_Case(fault, earlier_mails))

    def _watch(self, is_over):
        until(lambda: self._look() or is_over(), seconds=10 * PATIENCE, pause=LOOK_SECONDS)

    def _is_admitted(self, seconds):
        return time.monotonic() - self._green_at > seconds

    def _is_decided(self):
        return all(case.miss or case.is_reported for case in self._cases)

    def _has_ended(self):
        self.install.restart_what_has_ended()
        is_green = self._green_at == self._looked_at
        return self._is_admitted(PATIENCE) or (is_green and all(case.is_closed for case in self._cases))

    def _look(self):
        findings, is_green = self._get("/api/v1/findings/?state=open"), self._get("/healthz/full") is not None
        was_green, now = self._green_at == self._looked_at, time.monotonic()
        seconds = now - self._looked_at if is_green and was_green else 0
        self._looked_at, self._green_at = now, now if is_green else self._green_at
        for case in self._cases:
            if not case.miss:
                self._follow(case, findings and findings["results"], seconds)

    def _follow(self, case, findings, seconds):
        fault = case.fault
        if findings and any(map(fault.is_reported_by, findings)):
            case.is_reported = True
        elif case.is_reported and findings is not None:
            case.miss = "was resolved while it lasted"
        elif not case.is_reported:
            case.unreported += seconds
            if case.unreported > fault.bound + BLINDNESS_BOUND + self._slack:
                case.miss = f"went unreported for {case.unreported:.0f} s of good health"
        if case.is_reported and not case.is_mailed:
            case.is_mailed = any(not _is_an_ending(mail) for mail in self._mails_of(case))
            case.unmailed += 0 if self.install.smtp.refusal else seconds
            if case.unmailed > MAIL_BOUND + self._slack:
                case.miss = f"was not mailed in {case.unmailed:.0f} s"

    def _get(self, path):
        try:
            answer = self.server.http.get(path, headers=self.server.as_admin, timeout=5)
        except httpx.TransportError:
            return None
        return answer.json() if answer.is_success else None

    def _mails(self):
        return self.install.smtp.mail_for(ON_CALL)

    def _mails_of(self, case):
        fault, texts = case.fault, ((mail, told_of(mail)) for mail in self._mails()[case.earlier_mails :])
        titles = [Kind(kind).label for kind in fault.kinds]
        return [mail for mail, text in texts if any(re.search(f"{each}: .*{fault.host.name}", text) for each in titles)]

    def _unended(self):
        """Until its end has been mailed, a fault that returns is rightly no news."""
        return [case for case in self._cases if case.is_mailed and not _is_an_ending(self._mails_of(case)[-1])]

    def _score_cases(self, name):
        for case in self._cases:
            self.score.faults += 1
            if miss := case.miss or ("" if case.is_mailed else "was never told, since Trimtab stayed blind"):
                self.score.missed.append(f"{name}: {case.fault} {miss}")
            self._say(f"{name:<22} {case.fault!s:<28} {miss or f'reported after {case.unreported:.0f} s'}")

    def _tidy_up(self, name, faults):
        for fault in faults:
            fault.tidy_up()
        deadline = time.monotonic() + PATIENCE
        until(
            lambda: not (self.server.findings() or self._unended()) or time.monotonic() > deadline, seconds=2 * PATIENCE
        )
        self.score.false += [f"{name}: the end of {case.fault} was not mailed" for case in self._unended()]
        self.score.false += [f"{name}: still open: {_told(each)}" for each in self.server.findings()]
        self._score_findings(name, faults)
        mails = (f"{mail['Date']} {mail['Subject']}\n{body(mail, 'plain')}" for mail in self._mails())
        (self.server.folder / "mails.txt").write_text("\n".join(mails))

    def _score_findings(self, name, faults):
        """Resolved ones too, so that none can come and go between two looks."""
        for finding in self.server.rows("findings", page_size=1000):
            if (opening := (finding["id"], finding["occurrences"])) not in self._openings:
                self._openings.add(opening)
                if not any(fault.explains(finding) for fault in faults):
                    self.score.false.append(f"{name}: {_told(finding)}")


def _is_an_ending(mail):
    return "CLEARED" in mail["Subject"] or "ENDED" in mail["Subject"]


def _told(finding):
    return f"{finding['kind']} on {finding['host'] or finding['subject']}: {finding['cause']}"
