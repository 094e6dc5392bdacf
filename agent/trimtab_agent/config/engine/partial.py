"""Applies a part of a catalog. All else on the host, and in the records, stays as it is."""

import contextlib
from collections.abc import Collection, Sequence

from trimtab_agent.config.engine.apply import load_providers, take_turns
from trimtab_agent.config.engine.order import key_file_path
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.secret_traces import settle_secrets
from trimtab_agent.config.engine.setting import Outcome, Setting
from trimtab_agent.shared.resources import AuthorizedKey, Resource


def apply_part(
    resources: Sequence[Resource], keys: Collection[str], setting: Setting, unsettled: Collection[str] = ()
) -> Outcome:
    """`keys`, and what their changes trigger. What requires an `unsettled` resource outside the part is skipped."""
    chosen = _with_companions(resources, keys)
    providers = load_providers(chosen)
    run = Run(resources, setting, ())
    run.outcome.tried = {each.key for each in chosen}
    left_out = run.catalog.keys() - run.outcome.tried
    run.broken |= left_out.intersection(unsettled)
    take_turns(run, chosen, providers)
    run.outcome.unsettled = run.unsettled()
    if not setting.noop:
        run.broken |= left_out  # so that no secret of theirs is taken for overwritten
        with contextlib.suppress(OSError):  # the journal has it all, and the next full run reads that
            settle_secrets(run)
            run.records.save(run.remembered | run.records.earlier_keys)
    return run.outcome


def _with_companions(resources: Sequence[Resource], keys: Collection[str]) -> list[Resource]:
    """The SSH keys of one file go together, or a purge would take the others for strays."""
    wanted = set(keys)
    file_of = {each.key: key_file_path(each) for each in resources if isinstance(each, AuthorizedKey)}
    files = {file for key, file in file_of.items() if key in wanted}
    wanted.update(key for key, file in file_of.items() if file in files)
    for each in resources:  # a trigger always comes before what it triggers
        if not wanted.isdisjoint(each.triggers):
            wanted.add(each.key)
    return [each for each in resources if each.key in wanted]
