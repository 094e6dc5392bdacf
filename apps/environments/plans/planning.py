"""Plans a folder for an environment, a page of hosts at a time. It only reads, and so takes no write lock."""

import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import OuterRef, Subquery

from apps.agents.models import Agent, Environment, Host
from apps.core.actor import Actor, Role
from apps.environments.models import Blob, HostConfig, Rollout, Secret, Setup
from apps.environments.plans.answers import Change, Difference, Page
from apps.environments.plans.comparison import Comparison
from apps.environments.plans.contents import Contents
from apps.environments.plans.sides import Catalog, Side
from apps.environments.plans.withheld import stand_ins
from apps.environments.revisions import diffs, storage
from apps.environments.runs import orders
from apps.environments.runs.compiling import PROBLEMS_SHOWN
from apps.environments.secrets.masking import mask_of
from apps.environments.service_lists.reading import ListReader
from trimtab_agent.shared.abilities import require_abilities
from trimtab_agent.shared.manifest.problems import BadRevision
from trimtab_agent.shared.manifest.reader import read_site

PAGE_SECONDS = 2.0
LARGEST_PAGE = 4 * 1024 * 1024  # characters of diffs
HOSTS_AT_ONCE = 100
BURST_SECONDS = 0.01
_one_at_a_time = threading.Lock()  # in a process, whose interpreter also answers the agents


def plan(environment: Environment, files: Mapping[str, bytes], after: int = 0, *, actor: Actor) -> Page:
    actor.require_plan(environment.name)
    with _one_at_a_time:
        began = time.monotonic()
        planner = _Planner(environment, files, actor)
        now = rested = time.monotonic()
        deadline = now + max(PAGE_SECONDS, now - began)  # so that reading the folder again at most doubles the cost
        for host in _hosts(environment, after):
            planner.add(host)
            if (now := time.monotonic()) >= deadline or planner.size > LARGEST_PAGE:
                return planner.page(next_after=host.pk)
            if now - rested > BURST_SECONDS:  # it leaves at least half of the interpreter's time to other threads
                time.sleep(now - rested)
                rested = time.monotonic()
        return planner.page(next_after=None)


def _hosts(environment: Environment, after: int) -> Iterator[Host]:
    abilities = Agent.objects.own().filter(host=OuterRef("pk")).values("abilities")
    hosts = Host.objects.filter(environment=environment, retired_at=None).select_related("config").order_by("pk")
    while batch := list(hosts.annotate(abilities=Subquery(abilities)).filter(pk__gt=after)[:HOSTS_AT_ONCE]):
        for host in batch:
            host.environment = environment
            yield host
        after = batch[-1].pk


class _Planner:
    def __init__(self, environment: Environment, files: Mapping[str, bytes], actor: Actor) -> None:
        try:
            site = read_site(files)
        except BadRevision as error:
            raise ValidationError({"files": error.problems}) from None
        self._sees_variables = actor.has(Role.ADMIN)
        self._variables = Setup.of(environment).variables
        self._secret_ids = {each.key: str(each.pk) for each in Secret.current_in(environment)}
        self._planned = Side.of_folder(site, files, **self._values(self._variables, self._secret_ids))
        self._sides: dict[int | None, Side] = {None: Side(None, {}, Blob.read)}
        self._lists = ListReader(environment)
        # A push tells them as much: it says whether the environment has that revision already.
        self._may_test_guesses = actor.may_deploy(environment.name)
        self._contents = Contents(mask_of(frozenset(map(str, environment.secrets.values_list("pk", flat=True)))))
        latest = environment.rollouts.first()
        may_know = latest is not None and (self._may_test_guesses or not _holds_secrets(latest))
        is_same = latest is not None and may_know and latest.revision.files == self._planned.files
        self._page = Page(latest.pk if latest else None, is_same)
        self._hosts_by_change: dict[Change, list[str]] = defaultdict(list)
        self.size = 0

    def _values(self, variables: Mapping[str, object], secret_ids: Mapping[str, str]) -> dict[str, Any]:
        return {
            "variables": variables if self._sees_variables else stand_ins("variable", variables, self._variables),
            "secrets": stand_ins("secret", secret_ids, self._secret_ids),
        }

    def _side_of(self, rollout: Rollout | None) -> Side:
        if rollout and rollout.pk not in self._sides:
            self._sides[rollout.pk] = Side(
                storage.site_of(rollout.revision_id),
                rollout.revision.files,
                Blob.read,
                marked_elsewhere=diffs.marked_elsewhere(rollout.revision),
                is_on_trial=rollout.is_on_trial,
                **self._values(rollout.variables, rollout.secrets),
            )
        return self._sides[rollout.pk if rollout else None]

    def add(self, host: Host) -> None:
        config: HostConfig | None = getattr(host, "config", None)
        if config is None or not config.managed:
            self._page.not_configured.append(host.name)
        elif not config.facts:
            self._page.no_facts.append(host.name)
        else:
            try:
                changes = self._changes(config, getattr(host, "abilities", None) or ())
            except BadRevision as error:
                for problem in error.problems[:PROBLEMS_SHOWN]:
                    self._page.failures.setdefault(problem, []).append(host.name)
                return
            (self._page.changed if changes else self._page.unchanged).append(host.name)
            for change in changes:
                if change not in self._hosts_by_change:
                    self.size += len(change.diff)
                self._hosts_by_change[change].append(host.name)

    def _changes(self, config: HostConfig, abilities: Collection[str]) -> list[Change]:
        present = self._side_of(orders.rollout_for(config))
        new = self._planned.compile(config, self._lists, replacing=present)
        require_abilities(new.resources.values(), abilities, new.following)
        try:
            old = present.compile(config, self._lists)
        except BadRevision:  # its groups conflict on this host, which is therefore given nothing
            old = Catalog(present)
        return Comparison(old, new, self._contents, self._may_test_guesses).changes()

    def page(self, next_after: int | None) -> Page:
        self._page.next = next_after
        self._page.differences = [Difference(*each) for each in self._hosts_by_change.items()]
        return self._page


def _holds_secrets(rollout: Rollout) -> bool:
    return any(each.resource.sensitive for each in storage.site_of(rollout.revision_id).declarations)
