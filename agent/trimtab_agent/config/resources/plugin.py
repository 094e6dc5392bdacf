"""Resources whose type a plugin supplies."""

from typing import Any

import msgspec

from trimtab_agent.config.engine.events import Change
from trimtab_agent.config.engine.node import ABSENT
from trimtab_agent.config.engine.records import canonical
from trimtab_agent.config.engine.setting import Failed, Unprepared
from trimtab_agent.config.engine.step import ENSURE, PRESENT, Step, Values
from trimtab_agent.shared.manifest.plugins import DECLARATION, ENGINE_KEYS
from trimtab_agent.shared.resources import PluginResource
from trimtab_agent.shared.runs import ACTION


def apply(step: Step, resource: PluginResource) -> None:
    properties = _plain(resource.properties)
    wishes = {ENSURE: ABSENT} if resource.absent else {**properties, ENSURE: PRESENT}
    found = _read(step, resource)
    differs = step.compare(wishes, found)
    # What has just been made needs no refresh, and nor does what `write` would only write again.
    is_refreshed = _is_triggered(step, resource) and found[ENSURE] == PRESENT and (resource.has_refresh or not differs)
    if is_refreshed:
        step.changes.append(Change("on_change", ACTION))
    if not step.changes or not step.begin(wishes):
        return
    if resource.absent:
        _call(step, resource, "remove")
    elif differs:
        _call(step, resource, "write", properties)
    if is_refreshed:
        _call(step, resource, "refresh" if resource.has_refresh else "write", properties)
    seen = _read(step, resource)
    _require_meant_as_properties(wishes, seen)
    step.verify(wishes, seen)


def _is_triggered(step: Step, resource: PluginResource) -> bool:
    is_called_for = step.run.records.is_owed(step.key) or not step.run.changed.isdisjoint(resource.on_change)
    return bool(resource.on_change) and not resource.absent and is_called_for


def _require_meant_as_properties(wishes: Values, seen: Values) -> None:
    if seen[ENSURE] == PRESENT and (
        keys := sorted(key for key in ENGINE_KEYS if wishes.get(key) and seen[key] is None)
    ):
        raise Failed(
            f"The plugin was given {' and '.join(keys)} among its properties, and read() does not return that. "
            f"If it is meant for Trimtab, put this in the plugin: {DECLARATION} = {keys}"
        )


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
