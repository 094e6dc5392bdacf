"""The words for what can be wrong with runs and rollouts."""

import hashlib

from django.urls import reverse

from apps.agents.models import Host
from apps.core.pages.cells import page_button
from apps.environments import buttons
from apps.environments.models import Rollout, Run
from apps.environments.models.rollouts import SOUND
from apps.environments.rollouts.failed_runs import failed_run
from apps.findings.kinds import Kind
from apps.findings.observations import Cause, Observation, Place, facts

HOSTS_SHOWN = 10
LONGEST_SUBJECT = 256


def _failure(run: Run) -> Cause:
    """A rollout that this run halts has the same cause, so both make one alert."""
    return Cause(f"runs of {run.rollout_id} in {run.environment}")


def failed(host: Host, run: Run, is_in_noop: bool = False, has_stopped_following: bool = False) -> Observation:
    what = f"preview on {host}" if run.noop else f"run on {host}"
    cached = " It used its cached catalog, since the server was away." if run.cached_since else ""
    noop = " The host is in noop, and only a real run can show that it is mended." if is_in_noop else ""
    stopped = " Until it gets a catalog, its templates do not follow their services." if has_stopped_following else ""
    return Observation(
        Kind.RUN_FAILED,
        host.place,
        subject=host.name,
        cause=f"The last {what} failed: {run.summary}{cached}{stopped}",
        remedy=f"Mend the host and press Run now or, if the revision is at fault, push a fix or roll back.{noop}",
        shared_cause=_failure(run),
        actions=[buttons.run_now(host), page_button("Open run", run.get_absolute_url())],
        evidence=facts(
            {"Revision": run.short_revision, "Environment": run.environment, "Events": ", ".join(run.tally)}
        ),
    )


def render_failed(host: Host, run: Run, last_full_run: Run) -> Observation:
    return Observation(
        Kind.TEMPLATE_FAILED,
        host.place,
        subject=host.name,
        cause=f"{host} could not follow a change in the catalog: {run.summary}",
        remedy="A file that does not render or validate stays as it was. Mend the instance that it cannot take, or "
        "push a template that can. If the fault is on the host, mend that and press Run now.",
        shared_cause=_failure(last_full_run),
        actions=[buttons.run_now(host), page_button("Open run", run.get_absolute_url())],
        evidence=facts({"Revision": last_full_run.short_revision, "Environment": run.environment}),
    )


def overdue(host: Host, last: Run | None) -> Observation:
    return Observation(
        Kind.RUN_FAILED,
        host.place,
        subject=host.name,
        cause=f"The agent on {host} is alive, but has missed two runs, so nothing holds the host to its catalog.",
        remedy="A run may be hanging, and a restart of the agent ends it. To see it, run there: trimtab-agent status",
        commands=["trimtab-agent status"],
        shared_cause=Cause(f"no runs on {host.pk}"),
        actions=[buttons.run_now(host)],
        evidence=facts({"Last run": last and f"{last.finished_at:%Y-%m-%d %H:%M} UTC, {last.state}"}),
    )


def stale(host: Host, last: Run) -> Observation:
    return Observation(
        Kind.RUN_FAILED,
        host.place,
        subject=host.name,
        cause=f"The agent on {host} can report, but its last runs got no catalog, so it enforces its cached one.",
        remedy="The run's warning says why. Look in the server's log, and at any proxy's limits on size and time.",
        shared_cause=Cause(f"no catalogs in {host.environment_id}"),
        actions=[buttons.run_now(host), page_button("Open run", last.get_absolute_url())],
    )


def looping(host: Host, run: Run) -> Observation:
    return Observation(
        Kind.ENVIRONMENT_LOOP,
        host.place,
        subject=host.name,
        cause=f"Classification does not settle for {host}: its facts send it round {' → '.join(run.loop)}.",
        remedy="A rule matches a fact that their plugins give differently. Change the rule, or pin the host.",
        shared_cause=_failure(run),
        actions=[page_button("Open rules", reverse("rules")), buttons.run_now(host)],
    )


def short_subject(subject: str) -> str:
    """A subject is in an index, and PostgreSQL refuses a long entry there."""
    if len(subject) <= LONGEST_SUBJECT:
        return subject
    return f"{subject[:LONGEST_SUBJECT]}… {hashlib.sha256(subject.encode()).hexdigest()[:12]}"


def drifting(host: Host, kind: str, path: str, times: int, of: int) -> Observation:
    return Observation(
        Kind.RUN_DRIFT,
        host.place,
        subject=short_subject(f"{kind}:{path}"),
        cause=f"Something keeps changing the {kind} {path} on {host}: {times} of the last {of} runs put it back.",
        remedy="The runs show each change. Stop whatever makes it, or make the manifest agree with it.",
        shared_cause=Cause(f"drift of {kind}:{path} in {host.environment_id}"),
        actions=[page_button("Open runs", f"{reverse('runs')}?host={host.name}&state=corrective")],
    )


def halted(rollout: Rollout) -> Observation:
    environment = rollout.environment
    admissions = rollout.admissions.exclude(harm="").exclude(outcome="excused").select_related("host")
    harmed = list(admissions.annotate(run=failed_run())[:HOSTS_SHOWN])
    to_run = [page_button("Open failed run", reverse("run", args=[each.run])) for each in harmed if each.run][:1]
    sound = environment.rollouts.filter(SOUND)
    secrets = ", ".join(rollout.only_secrets_changed())
    back = [buttons.roll_back(rollout)] if not (rollout.returns_to_id or secrets) and sound.exists() else []
    # Unless a rollback leaves the revision, --from would let a second one go further back.
    has_command = back and not sound.filter(revision=rollout.revision_id).exists()
    command = f"trimtab env rollback {environment} --from {rollout.short_revision} --wait" if has_command else ""
    what = "has gone to every host of {}, but not well" if rollout.for_all else "goes to no more hosts of {}"
    return Observation(
        Kind.ROLLOUT_HALTED,
        Place(environment=environment.name),
        subject=environment.name,
        cause=f"Revision {rollout.short_revision} {what.format(environment)}. {rollout.reason}",
        remedy="Mend what the replaced revision left, which the rollout's page lists, and resume. Or push a fix."
        if rollout.returns_to_id
        else f"Only secrets changed: {secrets}. Set the right value. If that is not at fault, resume the rollout."
        if secrets
        else "Push a fix, or roll back. If the revision is not at fault, resume the rollout."
        + (command and f" To roll back from a terminal: {command}"),
        commands=[command],
        shared_cause=Cause(f"runs of {rollout.pk} in {environment}"),
        actions=[
            page_button("Open rollout", rollout.get_absolute_url()),
            *back,
            buttons.resume_rollout(rollout),
            *to_run,
        ],
        evidence=facts({"Pushed by": rollout.created_by} | {f"Host {each.host}": each.harm for each in harmed}),
    )
