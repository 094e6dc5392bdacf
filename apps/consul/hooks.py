from apps.consul import host_summary
from apps.consul.live import LiveConsul
from apps.core.actor import Role
from apps.core.extensions import Hooks

hooks = Hooks(
    agent_section=LiveConsul,
    navigation=[("consul-clusters", "Consul", Role.VIEWER)],
    host_cards=host_summary.cards,
)
