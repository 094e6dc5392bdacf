"""Resources whose type a plugin supplies."""

from typing import Any

import msgspec

from trimtab_agent.config.engine.node import ABSENT
from trimtab_agent.config.engine.records import canonical
from trimtab_agent.config.engine.setting import Failed, Unprepared
from trimtab_agent.config.engine.step import ENSURE, PRESENT, Step, Values
from trimtab_agent.shared.resources import PluginResource


def apply(step: Step, resource: PluginResource) -> None:
    properties = _plain(resource.properties)
    wishes = {ENSURE: ABSENT} if resource.absent else {**properties, ENSURE: PRESENT}
    if not step.compare(wishes, _read(step, resource)) or not step.begin(wishes):
        return
    if resource.absent:
        _call(step, resource, "remove")
    else:
        _call(step, resource, "write", properties)
    step.verify(wishes, _read(step, resource))


def _read(step: Step, resource: PluginResource) -> Values:
    found = _call(step, resource, "read")
    if found is None:
        return {ENSURE: ABSENT}
    if not isinstance(found, dict):
        raise Failed("The plugin's read() must return a dict of properties, or None.")
    return {**_plain({name: found.get(name) for name in resource.properties}), ENSURE: PRESENT}


def _call(step: Step, resource: PluginResource, function: str, *arguments: Any) -> Any:
    try:
        return step.run.setting.call_plugin(resource.plugin, function, [resource.path, *arguments])
    except Failed as error:
        withheld = f"The plugin's {function}() failed. Its message is withheld, as the resource is sensitive."
        message = withheld if step.is_secret else error.message
        pending = next((key for key in resource.requires if key in step.run.changed), None)
        raise (Unprepared(message) if pending else Failed(message)) from None


def _plain(properties: dict[str, Any]) -> dict[str, Any]:
    """As they will be when read back from the records."""
    return msgspec.json.decode(canonical(properties))
