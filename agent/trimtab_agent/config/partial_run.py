"""A run of some resources of the cached catalog. It asks the server nothing, and proves nothing of a revision."""

import dataclasses
import os
import sys
from pathlib import Path
from uuid import UUID

import msgspec
from msgspec.structs import replace

from trimtab_agent.config import journal, memory, upgrade
from trimtab_agent.config.base_run import Paused, concluding, obey_pause, setting_for
from trimtab_agent.config.engine.partial import apply_part
from trimtab_agent.config.engine.setting import Failed
from trimtab_agent.config.folder import RUN_LOCK, ConfigData
from trimtab_agent.config.memory import Catalog, Part
from trimtab_agent.config.result import Result
from trimtab_agent.shared import runs
from trimtab_agent.shared.masking import Mask


def run(folder: ConfigData, run_id: UUID, part: Part) -> Result:
    with folder.locked(RUN_LOCK):
        return run_under_lock(folder, run_id, part)


def run_under_lock(folder: ConfigData, run_id: UUID, part: Part) -> Result:
    """Its report waits in the outbox. With nothing to do, only a run for services reports, which ends a failure."""
    result = Result(trigger=part.trigger)
    journal.close_killed_run(folder)
    secrets = [*memory.cached_secrets(folder), *part.secrets]
    with concluding(result):
        catalog = _catalog_for(folder, part, result)
        if part.error:
            raise Failed(part.error)
        journal.note_progress(folder, run_id, result)
        _apply(folder, catalog, part, result)
    if result.restart_unit:
        upgrade.after_run(folder, result)
    result.conceal(Mask(secrets))
    is_news = result.events or result.error or (part.trigger == runs.SERVICES_TRIGGER and not result.paused)
    (journal.note_end if is_news else journal.note_unreported_end)(folder, run_id, result)
    return result


def _catalog_for(folder: ConfigData, part: Part, result: Result) -> Catalog:
    obey_pause(folder)
    catalog, orders = memory.cached_catalog(folder), memory.orders(folder)
    if catalog is None or orders is None or catalog.assignment.rollout != part.rollout:
        raise Paused("The catalog has changed, so a full run comes first.")
    if orders.paused:
        raise Paused(orders.paused)
    # A catalog that was given for a preview may be of a rollout that has not reached this host.
    result.environment, result.noop = catalog.assignment.environment, orders.noop or catalog.assignment.orders.noop
    if part.updates:
        updates = {each.key: each for each in part.updates}
        resources = tuple(updates.get(each.key, each) for each in catalog.resources)
        catalog = replace(catalog, resources=resources, secrets=tuple({*catalog.secrets, *part.secrets}))
        memory.cache_catalog(folder, catalog)
    return catalog


def _apply(folder: ConfigData, catalog: Catalog, part: Part, result: Result) -> None:
    keys = {*part.keys, *(each.key for each in part.updates)}
    result.resources = len(keys)
    is_render = part.trigger == runs.SERVICES_TRIGGER
    setting = dataclasses.replace(setting_for(folder, catalog, result.noop), is_render=is_render)
    outcome = apply_part(catalog.resources, keys, setting, () if result.noop else memory.unsettled(folder))
    result.events, result.warnings, result.gone = outcome.events, outcome.warnings, outcome.gone
    result.restart_unit = outcome.restart_unit
    memory.note_unsettled(folder, {*(memory.unsettled(folder) - outcome.tried), *outcome.unsettled})


def _run_for_daemon(data: str, run_id: str) -> int:
    result = run(ConfigData(Path(data)), UUID(run_id), msgspec.json.decode(sys.stdin.buffer.read(), type=Part))
    if result.paused:
        return os.EX_TEMPFAIL
    return os.EX_DATAERR if result.state == runs.FAILED else os.EX_OK


if __name__ == "__main__":
    sys.exit(_run_for_daemon(*sys.argv[1:]))
