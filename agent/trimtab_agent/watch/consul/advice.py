"""The words for a trouble: what it is and what cures it. The two sides show no cause, so that is only likely."""

import json
from dataclasses import dataclass

from trimtab_agent.shared import looks
from trimtab_agent.shared.looks import Trouble
from trimtab_agent.watch.consul.comparison import CHECK_FIELD
from trimtab_agent.watch.consul.endpoint import UNIX, USUAL_ADDRESS
from trimtab_agent.watch.consul.shapes import release
from trimtab_agent.watch.text import shell_word, shown

_MOST_FIELDS_NAMED = 3


@dataclass(frozen=True)
class Advice:
    subject: str
    cause: str
    remedy: str  # leads up to the command
    command: str  # takes its token from CONSUL_HTTP_TOKEN
    removal: str = ""  # the command for a zombie that should not run at all


def advise(trouble: Trouble, node: str, agent_url: str = "") -> Advice:
    """For a zombie, an orphan or a stale entry. With no `agent_url`, the commands are to be run on the node."""
    service_id, where = shown(trouble.subject), shown(node)
    option = f" -http-addr={shell_word(agent_url)}" if agent_url else ""
    option += "".join(f" -{name.lower()}={shell_word(value)}" for name, value in _scope(trouble).items())
    register = f'consul services register{option} "$SERVICE_FILE"'
    again = f'Register it again from its definition, with a token that has service:write on "{shown(trouble.service)}"'
    if trouble.kind == looks.ZOMBIE:
        return Advice(
            service_id,
            f'"{service_id}" is on the agent of {where} but not in the catalog, so nothing can discover it. Likely '
            "its token was deleted, has expired or lacks service:write, or it comes from a file that names no token.",
            again,
            register,
            removal=f"consul services deregister{option} -id={shell_word(trouble.service_id)}",
        )
    if trouble.kind == looks.ORPHAN:
        return Advice(
            service_id,
            f'"{service_id}" is in the catalog but not on the agent of {where}, so nothing keeps its health current. '
            + _why_not_removed(trouble.version),
            f"Remove it from the catalog, with a token that has node:write on {where}",
            _catalog_removal({"Node": node, "ServiceID": trouble.service_id, **_scope(trouble)}, agent_url),
        )
    if trouble.service_id:
        return Advice(
            service_id,
            f'The catalog has an outdated "{service_id}" on {where}: {_contrast(trouble)}. {_why_outdated(trouble)}',
            *_stale_cure(trouble, node, agent_url, register),
        )
    subject = f"check {shown(trouble.check_id)}"
    lapsed = "Likely the token that registered it was deleted, has expired or lacks node:write."
    why = lapsed if trouble.on_agent else _why_not_removed(trouble.version)
    cause = f"The catalog is out of date on a check of {where} itself: {_contrast(trouble)}. {why}"
    token = f"with a token that has node:write on {where}"
    if trouble.on_agent:
        return Advice(subject, cause, f"Register it again from its definition, {token}", _check_registration(agent_url))
    command = _catalog_removal({"Node": node, "CheckID": trouble.check_id, **_scope(trouble)}, agent_url)
    return Advice(subject, cause, f"Remove it from the catalog, {token}", command)


def _scope(trouble: Trouble) -> dict[str, str]:
    return {
        name: value for name, value in (("Namespace", trouble.namespace), ("Partition", trouble.partition)) if value
    }


def _why_outdated(trouble: Trouble) -> str:
    surplus = trouble.in_catalog.keys() - trouble.on_agent.keys()
    if trouble.on_agent.items() <= trouble.in_catalog.items() and all(each.startswith(CHECK_FIELD) for each in surplus):
        return _why_not_removed(trouble.version)
    return (
        "Likely the token that registered it was deleted, has expired or lost service:write, so the agent cannot "
        "update it."
    )


def _why_not_removed(version: str) -> str:
    """Since 1.15 an agent deregisters with its own token, and no longer with the one that registered."""
    agents = "the agent's own token (acl.tokens.agent) is missing, was deleted or lacks node:write"
    its = (
        "it was deregistered after its token was deleted, was written straight to the catalog, or the agent lost "
        "its data"
    )
    if not release(version):
        return f"On Consul 1.15 or later, likely {agents}. Before that, likely {its}."
    if release(version) < (1, 15):
        return f"Likely {its}."
    return f"Likely {agents}. If it was written straight to the catalog, the agent's next full sync removes it."


def _stale_cure(trouble: Trouble, node: str, agent_url: str, register: str) -> tuple[str, str]:
    """The remedy and its command. Registering a service drops no check, and renews only those in its definition."""
    held, listed = trouble.on_agent, trouble.in_catalog
    steps = {}  # by command
    for name in (name for name in held | listed if held.get(name) != listed.get(name)):
        check_id = name.removeprefix(CHECK_FIELD)
        if check_id != name and name not in held:
            removal = _catalog_removal({"Node": node, "CheckID": check_id, **_scope(trouble)}, agent_url)
            steps[removal] = "remove from the catalog each check that the agent lacks"
        elif check_id == name or check_id.startswith(f"service:{trouble.service_id}"):
            steps[register] = "register it again from its definition"
        else:
            steps[_check_registration(agent_url)] = "register each check that differs again from its definition"
    steps = steps or {register: "register it again from its definition"}
    what = ", then ".join(dict.fromkeys(steps.values())).capitalize()
    return f'{what}, with a token that has service:write on "{shown(trouble.service)}"', " && ".join(steps)


def _contrast(trouble: Trouble) -> str:
    held, listed = trouble.on_agent, trouble.in_catalog
    names = [name for name in held | listed if held.get(name) != listed.get(name)]
    parts = [
        f"{_field(name)} is {shown(held.get(name, 'absent'), 80)} on the agent and "
        f"{shown(listed.get(name, 'absent'), 80)} in the catalog"
        for name in names[:_MOST_FIELDS_NAMED]
    ]
    return "; ".join(parts) + ("; and more" if len(names) > _MOST_FIELDS_NAMED else "")


def _field(name: str) -> str:
    if name.startswith(CHECK_FIELD):
        return f'the check "{shown(name.removeprefix(CHECK_FIELD))}"'
    return "the tag list" if name == "Tags" else f"the {shown(name[:1].lower() + name[1:])}"


def _check_registration(agent_url: str) -> str:
    return _put("agent/check/register", '"@$CHECK_FILE"', agent_url)


def _catalog_removal(what: dict[str, str], agent_url: str) -> str:
    return _put("catalog/deregister", shell_word(json.dumps(what, separators=(",", ":"))), agent_url)


def _put(path: str, data: str, agent_url: str) -> str:
    if agent_url.startswith(UNIX):
        target = f"--unix-socket {shell_word(agent_url.removeprefix(UNIX))} http://localhost/v1/{path}"
    elif agent_url:
        target = shell_word(f"{agent_url}/v1/{path}")
    else:
        target = f'"${{CONSUL_HTTP_ADDR:-{USUAL_ADDRESS}}}/v1/{path}"'
    return f'curl -fsS -X PUT -H "X-Consul-Token: $CONSUL_HTTP_TOKEN" --data {data} {target}'
