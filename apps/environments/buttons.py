"""The buttons that pages and findings offer."""

from django.urls import reverse

from apps.agents.models import Environment, Host
from apps.core.actor import Role
from apps.core.pages.cells import Button
from apps.core.questions import digest
from apps.environments.models import HostConfig, Rollout, Secret, Setup

PUTS_BACK = "That undoes changes by hand to what Trimtab manages there."


def run_now(host: Host) -> Button:
    question = f"Have {host} run now? {PUTS_BACK}"
    return Button("Run now", reverse("api:host-run", args=[host.name]), Role.OPERATOR, question).about(host.pk)


def correct_now(host: Host) -> Button:
    question = f"Have {host} run now, and put back all that was changed there?"
    return Button("Correct now", reverse("api:host-run", args=[host.name]), Role.OPERATOR, question).about(host.pk)


def pause_host(host: Host) -> Button:
    question = f"Have {host} start no run, and report no drift, for two hours? The run after that corrects it."
    return Button("Pause", reverse("api:host-pause", args=[host.name]), Role.OPERATOR, question).about(host.pk)


def resume_host(host: Host) -> Button:
    question = f"Have {host} run again? That puts back all that was changed there."
    url = reverse("api:host-pause", args=[host.name])
    return Button("Resume", url, Role.OPERATOR, question, "delete").about(host.pk)


def noop(config: HostConfig) -> Button:
    url = reverse("api:host-noop", args=[config.host.name])
    if config.noop:
        return Button("End noop", url, Role.ADMIN, f"Let runs change {config.host} again?", "delete").about(
            config.host.pk
        )
    return Button("Noop", url, Role.OPERATOR, f"Have {config.host} only report what it would change?").about(
        config.host.pk
    )


def pause_mark(setup: Setup) -> str:
    return digest((setup.environment.pk, setup.paused))


def pause(setup: Setup) -> Button:
    url = reverse("api:environment-pause", args=[setup.environment.name])
    if setup.paused:
        return Button("Unpause", url, Role.OPERATOR, method="delete").about(pause_mark(setup))
    return Button("Pause", url, Role.OPERATOR).about(setup.environment.pk)


def run_all(environment: Environment) -> Button:
    url = reverse("api:environment-run", args=[environment.name])
    question = f"Have every host of {environment} run now? {PUTS_BACK}"
    return Button("Run now", url, Role.OPERATOR, question).about(environment.pk)


def roll_back(rollout: Rollout) -> Button:
    url = reverse("api:environment-rollback", args=[rollout.environment.name])
    return Button("Roll back", url, Role.ADMIN, f"Roll back {rollout}?").about(rollout.pk)


def halt_mark(rollout: Rollout) -> str:
    """One that was resumed can halt again, for another reason."""
    return digest(rollout.reason)


def of_secret(secret: Secret) -> list[Button]:
    name, key = secret.environment.name, secret.key
    warning = f"Delete {key} in {name} for good? A rollback to a revision that reads it needs it set again."
    return [
        Button("Replace", f"{reverse('environment-secret', args=[name])}?key={key}", Role.ADMIN, method="get"),
        Button(
            "Delete", reverse("api:environment-secret-detail", args=[name, key]), Role.ADMIN, warning, "delete"
        ).about(secret.pk),
    ]


def resume_rollout(rollout: Rollout) -> Button:
    warning = f"Overlook the harm so far, and take {rollout.short_revision} to more hosts?"
    return Button("Resume", reverse("api:rollout-resume", args=[rollout.pk]), Role.ADMIN, warning).about(
        halt_mark(rollout)
    )
