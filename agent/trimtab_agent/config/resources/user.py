"""The type user."""

import os
from pathlib import Path
from typing import Any

from trimtab_agent.config.engine.accounts import find_group, find_user
from trimtab_agent.config.engine.node import ABSENT
from trimtab_agent.config.engine.setting import Failed, Missing
from trimtab_agent.config.engine.step import ENSURE, PRESENT, Step, Values
from trimtab_agent.config.resources.spared import mount_points
from trimtab_agent.config.resources.tools import call
from trimtab_agent.shared.manifest.form import normal_path
from trimtab_agent.shared.manifest.system_folders import is_system_folder
from trimtab_agent.shared.resources import Group, User

NO_HOME, NO_LOGIN = "/nonexistent", "/usr/sbin/nologin"
SECONDS = 900.0  # a new uid, or a removal, goes through the whole home
_OPTIONS = {"uid": "--uid", "group": "--gid", "groups": "--groups", "home": "--home", "shell": "--shell"}


def apply(step: Step, user: User) -> None:
    wishes, found = _wishes(user), _read(user)
    if not step.compare(wishes, found):
        return
    if user.absent:
        _check_removal(step, user, found)
    else:
        if step.run.setting.noop and found[ENSURE] == ABSENT:
            _forecast(step, user)
        for group in filter(None, (user.group, *(user.groups or ()))):
            find_group(group)
    if not step.begin(wishes):
        return
    if user.absent:
        _remove(step, user)
    elif found[ENSURE] == ABSENT:
        _add(user, wishes)
    else:
        options = _options({each.property: wishes[each.property] for each in step.changes})
        call("usermod", *options, "--", user.path, seconds=SECONDS).checked()
    step.verify(wishes, _read(user))


def _wishes(user: User) -> Values:
    if user.absent:
        return {ENSURE: ABSENT}
    wishes = {ENSURE: PRESENT, **user.declared}
    if user.group is not None:
        wishes["group"] = _group_name(user.group)
    if user.groups is not None:
        wishes["groups"] = sorted(set(map(_group_name, user.groups)))
    return wishes


def _read(user: User) -> Values:
    try:
        entry = find_user(user.path)
    except Missing:
        return {ENSURE: ABSENT}
    return {
        ENSURE: PRESENT,
        "uid": entry.pw_uid,
        "group": _group_name(user.group if user.group and _gid_of(user.group) == entry.pw_gid else str(entry.pw_gid)),
        "groups": None if user.groups is None else _local_groups_of(user.path),
        "home": normal_path(entry.pw_dir),
        "shell": entry.pw_shell,
    }


def _group_name(group: str) -> str:
    try:
        return find_group(group).gr_name
    except Missing:
        return group


def _local_groups_of(name: str) -> list[str]:
    """Those that a directory service gives are not usermod's to change."""
    rows = (line.split(":") for line in Path("/etc/group").read_text(errors="replace").splitlines())
    return sorted({row[0] for row in rows if name in row[-1].split(",")})


def _options(values: Values) -> list[str]:
    def spelt(value: Any) -> str:
        return ",".join(value) if isinstance(value, list) else str(value)

    return [word for name, option in _OPTIONS.items() if name in values for word in (option, spelt(values[name]))]


def _has_home(user: User) -> bool:
    return user.home not in (NO_HOME, os.devnull) and bool(user.home or not user.system)


def _add(user: User, wishes: Values) -> None:
    defaults = {"home": NO_HOME, "shell": NO_LOGIN} if user.system else {}
    if _gid_of(user.path) is not None:  # useradd would refuse to make it again
        defaults["group"] = user.path
    values = {**defaults, **wishes}
    options = ["--home-dir" if word == "--home" else word for word in _options(values)]
    options += ["--create-home" if _has_home(user) else "--no-create-home"]
    options += [*(["--system"] if user.system else []), *([] if "group" in values else ["--user-group"])]
    call("useradd", *options, "--", user.path, seconds=SECONDS).checked()


def _forecast(step: Step, user: User) -> None:
    forecast = step.run.forecast
    forecast.accounts.update((f"user:{user.path}", f"user:{user.uid}"))
    if user.group is None:
        forecast.accounts.add(f"group:{user.path}")
    if _has_home(user):
        forecast.make_directory(user.home or f"/home/{user.path}")


def _check_removal(step: Step, user: User, found: Values) -> None:
    home = found["home"]
    if found["uid"] == os.geteuid() and find_user(str(found["uid"])).pw_name == user.path:
        raise Failed("The agent runs as this user, so it is not removed.")
    if not Path(home).is_dir():
        return
    if user.remove_home:
        _require_removable(Path(home).resolve())
    if not step.is_secret:
        step.changes[0].message = f"Its home {home} {'goes with it' if user.remove_home else 'stays'}."


def _require_removable(home: Path) -> None:
    if is_system_folder(str(home)) and home.parent != Path("/home"):
        raise Failed(f"Its home is the system directory {home}, so nothing is removed. Drop remove_home.")
    if mounts := sorted(each for each in mount_points() if Path(each).is_relative_to(home)):
        raise Failed(f"{mounts[0]} is a mount point, which userdel would empty. Unmount it, or drop remove_home.")


def _remove(step: Step, user: User) -> None:
    gid = _gid_of(user.path)
    answer = call("userdel", *(["--remove"] if user.remove_home else []), "--", user.path, seconds=SECONDS)
    # userdel takes the group of the user's name along, even one that the catalog declares.
    group = step.run.catalog.get(f"group:{user.path}")
    if isinstance(group, Group) and not group.absent and gid is not None and _gid_of(user.path) is None:
        call("groupadd", "--gid", str(gid), "--", user.path).checked()
    answer.checked()


def _gid_of(group: str) -> int | None:
    try:
        return find_group(group).gr_gid
    except Missing:
        return None
