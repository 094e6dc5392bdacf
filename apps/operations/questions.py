"""The terms of the actions on a restored server."""

from collections.abc import Iterator, Sequence

from django.db.models import QuerySet

from apps.core.models import Restore
from apps.core.questions import Stake, at_stake, define
from apps.environments import summaries
from apps.environments.models.revisions import SHORT_ID
from apps.operations import actions


def _zombies(restore: Restore) -> Stake:
    return Stake("New zombies", actions.new_zombies(restore))


define(actions.resume, changed=lambda _: "The server has been restored again since you saw it.")
define(
    actions.approve_new_zombies,
    mark=lambda restore: actions.mark_zombies(restore)[1],
    changed=lambda restore: f"The zombies are not those that you saw. {_zombies(restore) or 'None is left.'}",
)


@at_stake(actions.approve_new_zombies)
def _approved(restores: Sequence[Restore]) -> Iterator[Stake]:
    return map(_zombies, restores)


@at_stake(actions.resume)
def _revisions(_restores: Sequence[Restore]) -> Iterator[Stake]:
    environments: QuerySet = summaries.environments()
    newest = environments.values_list("name", "revision")
    yield Stake(
        "Revisions that hosts get", (f"{revision[:SHORT_ID]} in {name}" for name, revision in newest if revision)
    )
