from apps.consul import host_summary, pushes
from apps.core.actor import Role
from apps.core.extensions import Hooks
from trimtab_agent.shared.looks import Look

hooks = Hooks(
    agent_calls={"consul": (Look, pushes.take_in)},
    navigation=[("consul-clusters", "Consul", Role.VIEWER)],
    host_cards=host_summary.cards,
)
