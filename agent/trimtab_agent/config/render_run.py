"""Has the server render the templates that call services() again, and applies those that changed."""

import os
import sys
from pathlib import Path
from uuid import UUID

from trimtab_agent.config import memory, partial_run
from trimtab_agent.config.client import SECONDS_TO_COMPILE, Client, client_for, is_refusal
from trimtab_agent.config.folder import RUN_LOCK, ConfigData
from trimtab_agent.config.memory import Catalog, Part
from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.shared import runs


def run(folder: ConfigData, client: Client, run_id: UUID) -> None:
    """Raises Unreachable. It asks under the lock, so that it never applies an older list than another run has."""
    with folder.locked(RUN_LOCK):
        catalog, orders = memory.cached_catalog(folder), memory.orders(folder)
        if not (catalog and catalog.render_ask and orders) or orders.render == catalog.assignment.orders.render:
            return
        try:
            answer = client.post("render", catalog.render_ask, runs.RenderAnswer, SECONDS_TO_COMPILE)
        except Unreachable as error:
            if not is_refusal(error):
                raise
            answer = runs.RenderAnswer(error=str(error))
        finally:
            client.hang_up()
        if answer.files or answer.error:
            partial_run.run_under_lock(folder, run_id, _part(catalog, answer, memory.unsettled(folder)))


def _part(catalog: Catalog, answer: runs.RenderAnswer, unsettled: frozenset[str]) -> Part:
    """What failed before is tried again, so that each report speaks for all of these files."""
    known = {each.key: each for each in catalog.resources}
    affected = {each.key for each in answer.files}
    for each in catalog.resources:
        if not affected.isdisjoint(each.triggers):
            affected.add(each.key)
    retried = tuple(sorted(affected & unsettled))
    updates = tuple(each for each in answer.files if each != known.get(each.key))
    return Part(runs.SERVICES_TRIGGER, catalog.assignment.rollout, retried, updates, answer.secrets, answer.error)


def _run_for_daemon(data: str, run_id: str, _trigger: str) -> int:
    folder = ConfigData(Path(data))
    try:
        run(folder, client_for(folder)[0], UUID(run_id))
    except Unreachable:
        return os.EX_UNAVAILABLE
    return os.EX_OK


if __name__ == "__main__":
    sys.exit(_run_for_daemon(*sys.argv[1:]))
