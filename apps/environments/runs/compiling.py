"""Compiles a rollout for one host. It writes nothing, and is called outside the lock, since templates take time."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from apps.environments.models import HostConfig, Rollout, Secret
from apps.environments.revisions.storage import site_of
from apps.environments.service_lists.reading import ListReader
from trimtab_agent.shared.manifest.compiler import Subject, compile_catalog, files_that_follow, secrets_in
from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.shared.manifest.secrets import Secrets, values_read
from trimtab_agent.shared.manifest.service_lists import Instance, Query, Services
from trimtab_agent.shared.resources import File, Resource

PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class Compiled:
    resources: tuple[Resource, ...] = ()
    following: tuple[File, ...] = ()  # of them, those whose templates call services()
    lists: Mapping[Query, list[Instance]] = field(default_factory=dict)
    secrets_read: Sequence[Secret] = ()
    secret_values: tuple[str, ...] = ()  # those that the resources hold
    error: str = ""


def compile_for(config: HostConfig, rollout: Rollout, facts: dict[str, Any]) -> Compiled:
    host, site = config.host, site_of(rollout.revision_id)
    stored = Secret.objects.filter(pk__in=rollout.secrets.values())
    secrets, services = Secrets({each.key: each.value for each in stored}), Services(ListReader(host.environment))
    subject = Subject(host.name, host.environment.name, host.labels, facts, rollout.variables)
    try:
        resources = compile_catalog(site, subject, secrets, services)
    except BadRevision as error:
        return Compiled(error=summary_of(error))
    read = [each for each in stored if each.value in values_read(secrets)]
    following = files_that_follow(site, resources, services)
    return Compiled(resources, following, services.read, read, secrets_in(resources, secrets))


def summary_of(error: BadRevision) -> str:
    more = len(error.problems) - PROBLEMS_SHOWN
    return "\n".join([*error.problems[:PROBLEMS_SHOWN], *([f"And {more} more."] if more > 0 else [])])


def basis_of(config: HostConfig, rollout: Rollout) -> str:
    """Stands for all that a catalog is compiled from, apart from the host's facts and the lists of services."""
    parts = [rollout.pk, rollout.index, config.host.name, config.host.labels]
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:32]
