"""The type group."""

from trimtab_agent.config.engine.accounts import find_group
from trimtab_agent.config.engine.node import ABSENT
from trimtab_agent.config.engine.setting import Missing
from trimtab_agent.config.engine.step import ENSURE, PRESENT, Step, Values
from trimtab_agent.config.resources.tools import call
from trimtab_agent.shared.resources import Group


def apply(step: Step, group: Group) -> None:
    wishes = {ENSURE: ABSENT} if group.absent else {ENSURE: PRESENT, **group.declared}
    found = _read(group)
    if not step.compare(wishes, found):
        return
    if not step.begin(wishes):
        if not group.absent:
            step.run.forecast.accounts.update((f"group:{group.path}", f"group:{group.gid}"))
        return
    gid = [] if group.gid is None else ["--gid", str(group.gid)]
    if group.absent:
        call("groupdel", "--", group.path).checked()
    elif found[ENSURE] == ABSENT:
        call("groupadd", *gid, *(["--system"] if group.system else []), "--", group.path).checked()
    else:
        call("groupmod", *gid, "--", group.path).checked()
    step.verify(wishes, _read(group))


def _read(group: Group) -> Values:
    try:
        return {ENSURE: PRESENT, "gid": find_group(group.path).gr_gid}
    except Missing:
        return {ENSURE: ABSENT}
