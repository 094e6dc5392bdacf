"""Renders a host's templates again after a list of services has changed. All else is as in its last catalog."""

from apps.agents.models import Agent
from apps.core.changes import snapshot
from apps.environments.runs import catalogs, orders
from apps.environments.runs.compiling import basis_of, compile_for
from apps.environments.secrets import masking
from apps.environments.service_lists import reading
from trimtab_agent.shared import runs


def render(agent: Agent, ask: runs.RenderAsk) -> runs.RenderAnswer:
    """It neither classifies the host nor gives it a rollout. If a run would do either, it is all left to that run."""
    facts = catalogs.checked_facts(ask.facts)
    with snapshot():
        config = catalogs.config_of(agent)
        if config is None or (given := orders.orders_of(config)).paused or given.noop:
            return runs.RenderAnswer()
        rollout = orders.rollout_for(config)
    if rollout is None or basis_of(config, rollout) != ask.basis:
        return runs.RenderAnswer()
    compiled = compile_for(config, rollout, facts)
    if compiled.error:
        return runs.RenderAnswer(error=compiled.error)
    masking.note_given(config, compiled.secrets_read, ())
    reading.note_reads(config, compiled.lists)
    return runs.RenderAnswer(compiled.following, compiled.secret_values)
