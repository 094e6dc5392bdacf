from apps.core.extensions import Hooks, LargeBody
from apps.environments import timeline
from apps.environments.api.environments import LARGEST_PUSH
from apps.environments.drift import summary as drift_summary
from apps.environments.live import LiveConfig

hooks = Hooks(
    large_bodies=[
        LargeBody(r"\S+ /api/v1/environments/[^/]+/revisions/", limit=LARGEST_PUSH),
        LargeBody(r"\S+ /api/v1/environments/[^/]+/plan/", pool="plans", limit=LARGEST_PUSH),
    ],
    agent_section=LiveConfig,
    host_cards=drift_summary.cards,
    finding_details=drift_summary.finding_details,
    timeline=timeline.strands,
    hosts_behind=timeline.harmed_hosts,
)
