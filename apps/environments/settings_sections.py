import contextlib
import shlex
from collections.abc import Collection, Iterator

from apps.agents.models import DEFAULT_ENVIRONMENT, Environment
from apps.core.questions import Stake
from apps.core.rest.sections import Section, Values
from apps.environments.api.environments import EnvironmentViewSet, RuleViewSet
from apps.environments.classification import membership
from apps.environments.models import Rule


class Environments(Section):
    key = "environments"
    viewset = EnvironmentViewSet
    queryset = Environment.objects.select_related("setup")
    permanent = (DEFAULT_ENVIRONMENT,)
    free_form = ("variables",)

    def stakes_of_changing(self, row: Environment, keys: Collection[str]) -> list[str]:
        return [f"The new variables roll out in {row}."] if "variables" in keys and row.rollouts.exists() else []


class Rules(Section):
    key = "rules"
    viewset = RuleViewSet
    queryset = Rule.objects.select_related("environment__setup")
    named_by = ("name", "labels", "facts")
    ordered_by = "position"

    def name_of(self, values: Values) -> str:
        """What it selects, as in `web-* tier=front fact:os=Debian`."""
        words = [
            str(values.get("name") or ""),
            *_pairs(values.get("labels"), ""),
            *_pairs(values.get("facts"), "fact:"),
        ]
        return " ".join(filter(None, words))

    def stakes_of_deleting(self, rows: list[Rule]) -> list[str]:
        """The moves are told once, for all the changes."""
        return []

    @contextlib.contextmanager
    def during_apply(self, stakes: list[str]) -> Iterator[None]:
        with membership.holding_moves() as changed:
            yield
            if changed and (moves := Stake("Hosts that move", membership.moves_under(self.rows()))):
                stakes.append(str(moves))


def _pairs(given: object, prefix: str) -> list[str]:
    if not isinstance(given, dict):  # saving says what is wrong with it
        return [str(given)] if given else []
    return [f"{prefix}{shlex.quote(key)}={shlex.quote(str(value))}" for key, value in sorted(given.items())]


SECTIONS = [Environments, Rules]
