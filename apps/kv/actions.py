"""What people do to keys, by their role and not by a policy.

Only an admin may, or may see a value: anyone else would get past the policies, and an admin can make any token.
"""

from django.core.exceptions import ValidationError

from apps.core import audit
from apps.core.actor import Actor, Role
from apps.core.changes import writing
from apps.core.errors import Conflict
from apps.core.questions import listed
from apps.kv import store
from apps.kv.folders import HELD, Folder, names_only
from apps.kv.models import Key
from apps.kv.models.keys import KeyQuerySet
from trimtab_agent.shared.kv import MAX_VALUE_BYTES, Operation, Verb, check_key
from trimtab_agent.shared.tree import BadInput


@writing()
def create_key(name: str, value: bytes = b"", flags: int = 0, *, actor: Actor) -> Key:
    actor.require(Role.ADMIN)
    _check_name(name)
    if names_only().filter(name=name).exists():
        raise Conflict(f"The key {name} exists. Edit it instead.")
    _write(_setting(name, value, flags), actor)
    audit.record(actor, "key.create", name, value="set", flags=flags)
    return Key.objects.get(name=name)


@writing()
def update_key(key: Key, value: bytes | None = None, flags: int | None = None, *, actor: Actor) -> Key:
    """Of a row that was read in this write. What is None stays."""
    actor.require(Role.ADMIN)
    _require_free(names_only().filter(name=key.name))
    before = key.entry
    value, flags = before.value if value is None else value, before.flags if flags is None else flags
    changed: dict[str, object] = {}
    if value != before.value:
        changed["value"] = "set" if value else "removed"
    if flags != before.flags:
        changed["flags"] = {"from": before.flags, "to": flags}
    if changed:
        _write(_setting(key.name, value, flags), actor)
        audit.record(actor, "key.update", key, host="", **changed)
    return Key.objects.get(name=key.name)


@writing()
def delete_key(key: Key, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    _require_free(names_only().filter(name=key.name))
    _write(Operation(Verb.DELETE, key.name), actor)
    audit.record(actor, "key.delete", key)


@writing()
def delete_folder(folder: Folder, *, actor: Actor) -> None:
    actor.require(Role.ADMIN)
    _require_free(folder.keys())
    audit.record(actor, "key.delete-tree", folder, keys=folder.keys().count())
    _write(Operation(Verb.DELETE_TREE, folder.prefix), actor)


def _require_free(keys: KeyQuerySet) -> None:
    """A deleted lock can be taken at once, while its holder still works. Ending the session makes the others wait."""
    if held := list(keys.filter(HELD).values_list("name", flat=True)):
        raise Conflict(f"A session holds {listed(held)} as a lock. Stop its holder, or end the session, first.")


def _check_name(name: str) -> None:
    try:
        check_key(name)
    except BadInput as error:
        raise ValidationError({"name": f"This cannot be used: {error}."}) from None
    if name.startswith("/"):
        raise ValidationError({"name": "Leave out the first slash, as Consul's clients do."})
    if "//" in name or {".", ".."} & set(name.split("/")):
        raise ValidationError({"name": "No URL can name a key with two slashes in a row, or with . or .. as a part."})


def _setting(name: str, value: bytes, flags: int) -> Operation:
    if len(value) > MAX_VALUE_BYTES:
        raise ValidationError({"value": f"It has {len(value):,} bytes, and the limit is {MAX_VALUE_BYTES:,}."})
    return Operation(Verb.SET, name, value, flags)


def _write(operation: Operation, actor: Actor) -> None:
    store.write_all([store.Transaction(actor, [operation], is_audited=False)])
