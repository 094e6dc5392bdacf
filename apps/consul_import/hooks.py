from apps.core.extensions import Hooks, LargeBody
from trimtab_agent.shared.consul_import import LARGEST_BATCH

hooks = Hooks(large_bodies=[LargeBody(r"POST /api/v1/consul/copies/", pool="plans", limit=LARGEST_BATCH)])
