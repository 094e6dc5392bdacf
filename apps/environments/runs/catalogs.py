"""Answers an agent's requests in a run. Each derives the environment from who is asking, and from nothing it says."""

from dataclasses import dataclass
from typing import Any

import msgspec

from apps.agents.enrolment import TurnedAway
from apps.agents.models import Agent, Host
from apps.core.changes import snapshot, writing
from apps.environments.classification import membership
from apps.environments.classification.rules import flatten_facts
from apps.environments.models import Admission, Blob, Fact, HostConfig, Rollout
from apps.environments.rollouts import leftovers, progress
from apps.environments.runs import declared_services, orders
from apps.environments.runs.compiling import Compiled, basis_of, compile_for, summary_of
from apps.environments.secrets import masking, secret_paths
from apps.environments.service_lists import reading
from apps.services.claims import granted_names
from apps.services.grants import grant
from trimtab_agent.shared import resources, runs
from trimtab_agent.shared.abilities import require_abilities
from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.shared.text import storable_json

PLUGINS = "plugins/"

_configs = HostConfig.objects.select_related("host__environment__setup")


@dataclass(frozen=True)
class _Given:
    config: HostConfig
    rollout: Rollout | None
    assignment: runs.Assignment

    @classmethod
    def to(cls, config: HostConfig) -> "_Given":
        rollout = orders.rollout_for(config)
        number, revision, files = (rollout.pk, rollout.revision_id, rollout.revision.files) if rollout else (0, "", {})
        plugins = {path.removeprefix(PLUGINS): digest for path, digest in files.items() if path.startswith(PLUGINS)}
        name, on_trial = config.host.environment.name, bool(rollout and rollout.is_on_trial)
        held = secret_paths.of_former_environments(config)
        return cls(
            config, rollout, runs.Assignment(name, orders.orders_of(config), number, revision, plugins, on_trial, held)
        )

    def downloads(self) -> dict[str, object]:
        """The config's fields that say which files the host may now fetch."""
        environment, plugins = self.config.host.environment_id, sorted(self.assignment.plugins.values())
        sources = self.config.sources if self.config.granted_in_id == environment else []
        return {"granted_in_id": environment, "plugins": plugins, "sources": sources}

    def is_first_fetch(self) -> bool:
        given = self.assignment.orders
        unfetched = Admission.objects.filter(rollout=self.rollout, host=self.config.pk, fetched=False)
        return bool(self.rollout) and not (given.noop or given.paused) and unfetched.exists()


def assign(agent: Agent, ask: runs.AssignmentAsk) -> runs.Assignment:
    return _give(agent, {"claimed_environment": ask.hint}).assignment


def catalog(agent: Agent, ask: runs.CatalogAsk) -> runs.CatalogAnswer:
    facts = checked_facts(ask.facts)
    given = _give(agent, {"facts": masking.masked_facts(agent.host_id, facts)})
    config, rollout, assignment = given.config, given.rollout, given.assignment
    if (assignment.environment, assignment.rollout) != (ask.environment, ask.rollout):
        return runs.CatalogAnswer(assignment)
    compiled = compile_for(config, rollout, facts) if rollout else Compiled()
    if error := compiled.error or _why_too_old(compiled, ask):
        return runs.CatalogAnswer(assignment, error=error)
    _grant(given, compiled.resources)
    masking.note_given(config, compiled.secrets_read, compiled.resources)
    if not assignment.orders.noop:
        secret_paths.note_catalog(config, compiled.resources)
        reading.note_reads(config, compiled.lists)
    abandoned, kept = leftovers.trial_outcomes(ask.trials, rollout)
    return runs.CatalogAnswer(
        assignment,
        compiled.resources,
        abandoned=abandoned,
        kept=kept,
        unlisted=declared_services.unlisted(agent.host_id, compiled.resources),
        secrets=compiled.secret_values,
        basis=basis_of(config, rollout) if rollout and compiled.following else "",
    )


def _why_too_old(compiled: Compiled, ask: runs.CatalogAsk) -> str:
    try:
        require_abilities(compiled.resources, ask.abilities, compiled.following)
    except BadRevision as error:
        return summary_of(error)
    return ""


def checked_facts(facts: dict[str, Any]) -> dict[str, Any]:
    if len(msgspec.json.encode(facts)) > runs.MOST_FACT_BYTES:
        raise TurnedAway("too-large", f"The facts are larger than {runs.MOST_FACT_BYTES // 1024} KiB.", 413)
    return storable_json(facts)


def config_of(agent: Agent) -> HostConfig | None:
    return _configs.filter(pk=agent.host_id).first()


def _give(agent: Agent, said: dict[str, object]) -> _Given:
    """Most runs are like the last. They have nothing to write, and so need not wait for the lock."""
    return _as_before(agent, said) or _afresh(agent, said)


@snapshot()
def _as_before(agent: Agent, said: dict[str, object]) -> _Given | None:
    config = _configs.filter(pk=agent.host_id).first()
    if config is None or _differing(config, said):
        return None
    given = _Given.to(config)
    if _differing(config, given.downloads()) or given.is_first_fetch():
        return None
    return given if membership.is_up_to_date(config.host) else None


@writing()
def _afresh(agent: Agent, said: dict[str, object]) -> _Given:
    config = _configs.filter(pk=agent.host_id).first() or HostConfig.objects.create(host_id=agent.host_id)
    if "facts" in _amend(config, said):
        Fact.objects.filter(host=config.pk).delete()
        Fact.objects.bulk_create(
            Fact(host_id=config.pk, name=key, value=value) for key, value in flatten_facts(config.facts)
        )
    membership.reclassify(Host.objects.filter(pk=agent.host_id))
    config = _configs.get(pk=agent.host_id)
    given = _Given.to(config)
    _amend(config, given.downloads())
    if given.rollout and given.is_first_fetch():
        progress.note_fetch(given.rollout, config.pk)
    return given


def _differing(config: HostConfig, values: dict[str, object]) -> list[str]:
    return [name for name, value in values.items() if getattr(config, name) != value]


def _amend(config: HostConfig, values: dict[str, object]) -> list[str]:
    changed = _differing(config, values)
    for name in changed:
        setattr(config, name, values[name])
    if changed:
        config.save(update_fields=changed)
    return changed


def _grant(given: _Given, compiled: tuple[resources.Resource, ...]) -> None:
    """Names that this catalog drops stay granted until the run reports, by when its agent has dropped them too."""
    config, is_preview = given.config, given.assignment.orders.noop
    present = [each for each in compiled if not each.absent]
    sources = sorted({each.source for each in present if isinstance(each, resources.File) and each.source})
    names = sorted({each.name for each in present if isinstance(each, resources.CatalogService)})
    values: dict[str, object] = {"sources": sources} if is_preview else {"sources": sources, "services": names}
    if not _differing(config, values) and (is_preview or granted_names(config.pk) == set(map(str.lower, names))):
        return
    with writing():
        now = _configs.filter(pk=config.pk).first()
        if now is None or not now.granted_in_id == now.host.environment_id == config.granted_in_id:
            return  # it has moved meanwhile
        _amend(now, values)
        if not is_preview:
            grant(config.pk, names, keep_others=given.rollout is not None)


@snapshot()
def file(agent: Agent, sha256: str) -> bytes:
    config = HostConfig.objects.filter(pk=agent.host_id).select_related("host").defer("facts").first()
    if (
        config is None
        or config.granted_in_id != config.host.environment_id
        or sha256 not in config.plugins + config.sources
    ):
        raise TurnedAway(
            "forbidden", "This is neither a file of this host's catalog nor a plugin of its environment.", 403
        )
    return Blob.read(sha256)
