"""The type ssh_authorized_key. The keys of one file are applied together."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.accounts import find_user
from trimtab_agent.config.engine.drafts import draft_name
from trimtab_agent.config.engine.events import Change, event
from trimtab_agent.config.engine.history import History
from trimtab_agent.config.engine.labels import label_stray
from trimtab_agent.config.engine.node import ABSENT
from trimtab_agent.config.engine.order import cause_to_skip, key_file_path, purge_key
from trimtab_agent.config.engine.records import Draft
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.setting import Failed, Missing
from trimtab_agent.config.engine.step import ENSURE, PRESENT, Step, Values
from trimtab_agent.config.resources import key_lines
from trimtab_agent.config.resources.key_file import KeyFile
from trimtab_agent.config.resources.key_lines import KeyLine
from trimtab_agent.shared.resources import AuthorizedKey
from trimtab_agent.shared.runs import CHANGED, PENDING


@dataclass
class _Key:
    step: Step
    resource: AuthorizedKey
    line: bytes  # empty if it is to be absent
    parsed: KeyLine
    is_right: bool = False  # and asks for no write, so a failed one is not its failure

    @property
    def wishes(self) -> Values:
        return {ENSURE: PRESENT, "key": [self.parsed.rest]} if self.line else {ENSURE: ABSENT}


def apply(run: Run, resources: Sequence[AuthorizedKey]) -> None:
    path = key_file_path(resources[0])
    keys: list[_Key] = []
    first_of: dict[bytes, _Key] = {}
    for resource in resources:
        if key := _admit(run, resource, path):
            # Only the host knows that a target is also a user's own file.
            first = first_of.setdefault(key.parsed.blob, key)
            if first.line == key.line:
                keys.append(key)
            else:
                key.step.fail(Failed(f"{first.resource.origin} declares this key differently for the same file."))
    if not keys:
        return
    try:
        _hold(run, path, keys)
    except Exception as error:
        for key in keys:
            if cause := cause_to_skip(run, key.resource):
                key.step.skip(cause)
            elif key.step.key not in run.changed and not key.is_right:
                key.step.fail(error)


def _admit(run: Run, resource: AuthorizedKey, path: str) -> _Key | None:
    step = Step(run, resource)
    step.path, step.subject = path, resource.path.rpartition(" ")[2]
    try:
        line, parsed = key_lines.declared_line(resource)
    except Exception as error:
        step.fail(error)
        return None
    step.subject = _subject(parsed, step.is_secret)
    if cause := cause_to_skip(run, resource):
        step.skip(cause)
        return None
    return _Key(step, resource, b"" if resource.absent else line, parsed)


def _subject(key: KeyLine, is_secret: bool = False) -> str:
    return key.fingerprint if is_secret else f"{key.fingerprint} {key.comment}".strip()


def _hold(run: Run, path: str, keys: list[_Key]) -> None:
    file = _open(path, keys)
    if file is None:
        for key in keys:
            key.step.settle(key.wishes, key.wishes)
        return
    old = file.read()
    lines = [(line, key_lines.parse(line)) for line in key_lines.split_lines(old.content)]
    found: dict[bytes, list[KeyLine]] = {}
    for _, parsed in lines:
        if parsed:
            found.setdefault(parsed.blob, []).append(parsed)
    changing = [key for key in keys if key.step.compare(key.wishes, _values(found.get(key.parsed.blob, [])))]
    purge = _Purge(run, path, [key for key in keys if key.resource.purge], found)
    for key in keys:
        key.is_right = not key.step.changes and not (key.resource.purge and purge.strays)

    if run.setting.noop:
        for key in changing:
            key.step.report(PENDING)
        purge.report(PENDING)
    elif changing or purge.strays:
        draft = Draft(file.parent, draft_name(), file.writer.pw_name if file.writer else "")
        run.records.announce({}, purge.listeners(), draft)
        for key in changing:
            key.step.begin(key.wishes)
        if old.attributes:
            backups.keep(run.setting.backups, path, [old.content], old.attributes)
        edits = dict.fromkeys(purge.strays, b"") | {key.parsed.blob: key.line for key in changing}
        is_shared = f"file:{path}" in run.catalog or f"acl:{path}" in run.catalog
        file.write(old, key_lines.edited(lines, edits), draft.name, keep_attributes=is_shared)
        for key in changing:
            key.step.finish(key.wishes, key.wishes)
        purge.report(CHANGED)
    purge.settle()
    if old.attributes or not run.setting.noop:
        for user in sorted({key.resource.user for key in keys if key.line}):
            if not file.is_readable_by(user):
                run.warn(f"sshd will not use {path} for {user}, who cannot read it or enter a directory above it.")


def _open(path: str, keys: list[_Key]) -> KeyFile | None:
    """None if there is no home for the file to be in, and no key needs one."""
    for key in keys:
        if not key.resource.target:
            try:
                _require_home(key.resource.user)
            except Missing:
                if any(each.line for each in keys):
                    raise
                return None
            break
    return KeyFile(path, {key.resource.user for key in keys})


def _require_home(user: str) -> None:
    home = find_user(user).pw_dir
    # Root would make it, and own it.
    if KeyFile(f"{home.rstrip('/')}/.ssh", {user}).lacks_parent:
        raise Missing(f"The home directory {home} does not exist.", home)


def _values(lines: list[KeyLine]) -> Values:
    return {ENSURE: PRESENT, "key": [line.rest for line in lines]} if lines else {ENSURE: ABSENT}


class _Purge:
    """The keys of a file that no resource declares, if any of its keys asks for them to go."""

    def __init__(self, run: Run, path: str, askers: list[_Key], found: dict[bytes, list[KeyLine]]) -> None:
        self._run, self._path, self._askers = run, path, askers
        self.strays: dict[bytes, KeyLine] = {}
        if askers:
            self._key = purge_key(askers[0].resource)
            self._history = History(run.records, self._key, sensitive=False)
            self._declared = self._declared_fingerprints()
            self.strays = {blob: each[0] for blob, each in found.items() if each[0].fingerprint not in self._declared}

    def _declared_fingerprints(self) -> set[str]:
        """Of the whole catalog, so that a key that was skipped is not purged."""
        fingerprints = set()
        for each in self._run.catalog.values():
            if isinstance(each, AuthorizedKey) and key_file_path(each) == self._path:
                try:
                    fingerprints.add(key_lines.declared_line(each)[1].fingerprint)
                except Failed:
                    fingerprints.add(each.path.rpartition(" ")[2])
        return fingerprints

    def listeners(self) -> list[str]:
        askers = self._askers if self.strays else []
        return [listener for key in askers for listener in self._run.listeners.get(key.step.key, ())]

    def report(self, status: str) -> None:
        for stray in self.strays.values():
            asker = self._askers[0].resource
            label = label_stray(stray.fingerprint, self._history.last_wish("declared"), lost=self._history.entry.lost)
            subject = _subject(stray, any(key.step.is_secret for key in self._askers))
            change = Change(ENSURE, label, PRESENT, ABSENT, message=f"{subject}: Purged, as nothing declares it.")
            self._run.outcome.events.append(event(asker.type, self._path, asker.origin, status, change))
        if self.strays:
            self._run.changed.update(key.step.key for key in self._askers)

    def settle(self) -> None:
        if self._askers and not self._run.setting.noop:
            declared = {"declared": sorted(self._declared)}
            self._run.records.remember(self._key, self._history.settled(declared, {"declared": None}))
