"""Holds the host to a list of resources."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from importlib import import_module
from types import ModuleType

from trimtab_agent.config.engine import backups
from trimtab_agent.config.engine.accounts import find_user
from trimtab_agent.config.engine.as_user import as_user
from trimtab_agent.config.engine.drafts import clear_draft
from trimtab_agent.config.engine.node import DIRECTORY, FILE, LINK
from trimtab_agent.config.engine.order import cause_to_skip, purge_key, turns
from trimtab_agent.config.engine.run import Run
from trimtab_agent.config.engine.secret_traces import note_secrets, recall_secrets, settle_secrets
from trimtab_agent.config.engine.setting import Failed, Outcome, Setting
from trimtab_agent.config.engine.step import Step
from trimtab_agent.config.resources.catalog_service import remove_strays
from trimtab_agent.config.resources.departure import remove_former_secrets
from trimtab_agent.config.resources.undo import undo_abandoned
from trimtab_agent.shared.resources import AuthorizedKey, Directory, File, Link, Resource


def load_providers(resources: Sequence[Resource]) -> dict[str, ModuleType]:
    """Only those in use, as some are slow to import."""
    names = {each.provider for each in resources}
    return {name: import_module(f"trimtab_agent.config.resources.{name}") for name in names}


def apply(resources: Sequence[Resource], setting: Setting) -> Outcome:
    """Never raises for a resource's fault. The caller sees to it that no two run at once."""
    providers = load_providers(resources)  # before any change, as a run may upgrade the agent
    run = Run(
        resources, setting, {purge_key(each) for each in resources if isinstance(each, AuthorizedKey) and each.purge}
    )
    if run.records.problem:
        run.warn(
            f"The records in {setting.records} {run.records.problem}. Drift cannot be told from intent in this run, "
            "and a command that an earlier change called for may not run."
        )
    if not setting.noop:
        _clear_drafts(run)
        run.records.enter(setting.environment)
        if setting.trial:
            run.records.begin_trial(setting.trial)
    run.outcome.traced = list(run.records.trials)
    recall_secrets(run)
    undo_abandoned(run)
    remove_former_secrets(run, overwritten=False)
    note_secrets(run)
    take_turns(run, resources, providers)
    run.outcome.unsettled = run.unsettled()
    _remember_unreplaced(run)
    remove_former_secrets(run, overwritten=True)
    with _or_warn(run, f"Cannot tidy {setting.services}"):
        remove_strays(run)
    if not setting.noop:
        with _or_warn(run, "Cannot note which secrets are gone"):
            settle_secrets(run)
        with _or_warn(run, f"Cannot remove old backups from {setting.backups}"):
            backups.prune(setting.backups)
        with _or_warn(run, f"Cannot save the records in {setting.records}"):
            run.records.save(run.remembered)
    return run.outcome


def take_turns(run: Run, resources: Sequence[Resource], providers: dict[str, ModuleType]) -> None:
    for provider in providers.values():
        if hasattr(provider, "prepare"):
            provider.prepare(run)
    try:
        for turn in turns(resources):
            if isinstance(turn, list):
                providers[turn[0].provider].apply(run, turn)
                run.drop_caches()
            else:
                _apply_one(run, turn, providers[turn.provider])
    finally:
        run.drop_caches()


def _apply_one(run: Run, resource: Resource, provider: ModuleType) -> None:
    step = Step(run, resource)
    if cause := cause_to_skip(run, resource):
        step.skip(cause)
        return
    try:
        provider.apply(step, resource)
    except Exception as error:
        step.fail(error)
    if step.has_begun or resource.runs_code:
        run.drop_caches()


def _remember_unreplaced(run: Run) -> None:
    """Until a path has become its new type, what is there is still ours."""
    for key in run.broken:
        if isinstance(resource := run.catalog[key], File | Directory | Link):
            run.remembered.update(f"{kind}:{resource.path}" for kind in (FILE, DIRECTORY, LINK))


def _clear_drafts(run: Run) -> None:
    for draft in run.records.drafts:
        clear = partial(clear_draft, draft.folder, draft.name)
        with contextlib.suppress(Failed, OSError):  # its directory is gone, or out of reach
            if draft.user:
                as_user(find_user(draft.user), clear, type(None))
            else:
                clear()


@contextlib.contextmanager
def _or_warn(run: Run, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        run.warn(f"{what}: {error.strerror}.")
