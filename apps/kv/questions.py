"""What goes with a key, a folder or a session."""

from collections.abc import Iterator, Sequence

from apps.core.questions import Stake, at_stake, define
from apps.kv import actions, sessions
from apps.kv.folders import HELD, Folder, names_only
from apps.kv.models import Key, Session
from trimtab_agent.shared.sessions import DELETE

_FOR_GOOD = "No earlier value is kept, and programs that watch will see it go at once."

define(
    actions.delete_key,
    mark=lambda key: key.modify_index,
    changed=lambda key: f"{key.modified_by} has changed {key} since you saw it.",
)


@at_stake(actions.delete_key)
def _last_write(keys: Sequence[Key]) -> Iterator[str]:
    yield from (f"It was last written by {key.modified_by}, at index {key.modify_index}." for key in keys)
    yield _FOR_GOOD


@at_stake(actions.delete_folder)
def _contents(folders: Sequence[Folder]) -> Iterator[Stake | str]:
    for folder in folders:
        yield Stake("Keys that are deleted", folder.keys().values_list("name", flat=True))
        yield Stake("Held locks, which keep it from being deleted", folder.keys().filter(HELD))
    yield _FOR_GOOD


@at_stake(sessions.end_session)
def _locks(ending: Sequence[Session]) -> Iterator[Stake | str]:
    by_id = {session.pk: session for session in ending}
    held = list(names_only().filter(HELD, session__in=by_id))
    deleted = {key for key in held if by_id[key.session].behavior == DELETE}
    yield Stake("Locks that are released", set(held) - deleted)
    yield Stake("Locks that are deleted, with their values", deleted)
    if not held:
        yield "No lock is held. Its program will have to make a new session."
        return
    wait = min(sessions.Ending(by_id[key.session], "").delay for key in held)
    yield Stake("Hosts whose programs lose them", {by_id[key.session].node for key in held})
    yield (
        f"Others can take them after {wait:g} s, which may start a failover. This stops no program: "
        "a holder that hangs, or does not watch its lock, would go on working beside the next one. Stop it first."
    )
