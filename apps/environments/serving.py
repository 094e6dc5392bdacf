"""Answers an agent's requests in a run. Each derives the environment from who is asking, and from nothing it says."""

import msgspec

from apps.agents.enrolment import TurnedAway
from apps.agents.models import Agent
from apps.core.changes import snapshot, writing
from apps.core.prepared import Prepared, store
from apps.environments import orders, placing
from apps.environments.facts import leaves
from apps.environments.models import Admission, Blob, Fact, HostConfig, Rollout
from apps.environments.plain import plain
from apps.environments.sites import site_of
from apps.services.grants import grant
from trimtab_agent.shared import resources, runs
from trimtab_agent.shared.manifest.compiling import Subject, compile_catalog
from trimtab_agent.shared.manifest.problems import BadRevision

PLUGINS = "plugins/"
PROBLEMS_SHOWN = 5

_config = Prepared(lambda host: HostConfig.objects.filter(pk=host).select_related("host__environment__setup"))
_unfetched = Prepared(lambda rollout, host: Admission.objects.filter(rollout=rollout, host=host, fetched=False))


@writing()
def assign(agent: Agent, ask: runs.AssignmentAsk) -> runs.Assignment:
    _amend(_stored_config(agent), claimed_environment=ask.hint)
    return _assignment(agent)[0]


def _stored_config(agent: Agent) -> HostConfig:
    return _config.first(agent.host_id) or HostConfig.objects.create(host_id=agent.host_id)


def _amend(config: HostConfig, **values: object) -> bool:
    """Most runs are like the last, and then write nothing."""
    changed = [name for name, value in values.items() if getattr(config, name) != value]
    for name in changed:
        setattr(config, name, values[name])
    if changed:
        store(config, *changed)
    return bool(changed)


def _assignment(agent: Agent) -> tuple[runs.Assignment, HostConfig, Rollout | None]:
    placing.place_one(agent.host_id)
    config = _stored_config(agent)
    environment, rollout = config.host.environment, orders.rollout_for(config)
    files = rollout.revision.files if rollout else {}
    plugins = {path.removeprefix(PLUGINS): digest for path, digest in files.items() if path.startswith(PLUGINS)}
    sources = config.sources if config.granted_in_id == environment.pk else []
    _amend(config, granted_in_id=environment.pk, plugins=sorted(plugins.values()), sources=sources)
    given = orders.orders_of(config)
    if rollout and not (given.noop or given.paused) and _unfetched(rollout.pk, config.pk):
        rollout.admissions.filter(host=config.pk).update(fetched=True)
    number, revision = (rollout.pk, rollout.revision_id) if rollout else (0, "")
    return runs.Assignment(environment.name, given, number, revision, plugins), config, rollout


def catalog(agent: Agent, ask: runs.CatalogAsk) -> runs.CatalogAnswer:
    if len(msgspec.json.encode(ask.facts)) > runs.MOST_FACT_BYTES:
        raise TurnedAway("too-large", f"The facts are larger than {runs.MOST_FACT_BYTES // 1024} KiB.", 413)
    with writing():
        _store_facts(agent, plain(ask.facts))
        assignment, config, rollout = _assignment(agent)
    if (assignment.environment, assignment.rollout) != (ask.environment, ask.rollout):
        return runs.CatalogAnswer(assignment)
    try:  # outside the lock, since templates take time
        compiled = _compile(config, rollout) if rollout else ()
    except BadRevision as error:
        more = len(error.problems) - PROBLEMS_SHOWN
        shown = [*error.problems[:PROBLEMS_SHOWN], *([f"And {more} more."] if more > 0 else [])]
        return runs.CatalogAnswer(assignment, error="\n".join(shown))
    _grant(config, compiled, is_preview=assignment.orders.noop, is_final=rollout is None)
    return runs.CatalogAnswer(assignment, compiled)


def _store_facts(agent: Agent, facts: dict[str, object]) -> None:
    config = _stored_config(agent)
    if _amend(config, facts=facts):
        Fact.objects.filter(host=config.pk).delete()
        Fact.objects.bulk_create(Fact(host_id=config.pk, name=name, value=value) for name, value in leaves(facts))


def _compile(config: HostConfig, rollout: Rollout) -> tuple[resources.Resource, ...]:
    host = config.host
    subject = Subject(host.name, host.environment.name, host.labels, config.facts, rollout.variables)
    return compile_catalog(site_of(rollout.revision_id), subject)


@writing()
def _grant(config: HostConfig, compiled: tuple[resources.Resource, ...], *, is_preview: bool, is_final: bool) -> None:
    """Names that this catalog drops stay granted until the run reports, by when its agent has dropped them too."""
    present = [each for each in compiled if not each.absent]
    sources = sorted({each.source for each in present if isinstance(each, resources.File) and each.source})
    names = sorted({each.name for each in present if isinstance(each, resources.CatalogService)})
    now = _config.first(config.pk)
    if now is None or not now.granted_in_id == now.host.environment_id == config.granted_in_id:
        return  # it has moved meanwhile
    _amend(now, sources=sources, services=now.services if is_preview else names)
    if not is_preview:
        grant(config.pk, names, keep_others=not is_final)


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
    return bytes(Blob.objects.get(pk=sha256).content)
