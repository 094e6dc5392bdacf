from apps.core.extensions import Hooks, LargeBody
from apps.environments import timeline
from apps.environments.api.environments import LARGEST_PUSH
from apps.environments.drift import reports as drift_reports
from apps.environments.drift import summary as drift_summary
from trimtab_agent.shared.drift import DriftReport

hooks = Hooks(
    large_bodies=[
        LargeBody(r"\S+ /api/v1/environments/[^/]+/revisions/", limit=LARGEST_PUSH),
        LargeBody(r"\S+ /api/v1/environments/[^/]+/plan/", pool="plans", limit=LARGEST_PUSH),
    ],
    agent_calls={"drift": (DriftReport, drift_reports.take_in)},
    host_cards=drift_summary.cards,
    finding_details=drift_summary.finding_details,
    timeline=timeline.strands,
)
