import contextlib
from collections.abc import Collection, Iterator

from apps.agents.models import DEFAULT_ENVIRONMENT, Environment
from apps.core.questions import Stake
from apps.core.rest.sections import Section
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
    named_by = ("position",)
    is_sequence = True

    @contextlib.contextmanager
    def during_apply(self, stakes: list[str]) -> Iterator[None]:
        with membership.holding_moves() as changed:
            yield
            if changed and (moves := Stake("Hosts that move", membership.moves_under(self.rows()))):
                stakes.append(str(moves))


SECTIONS = [Environments, Rules]
