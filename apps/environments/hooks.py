from apps.core.extensions import Hooks, LargeBody
from apps.environments.api.environments import LARGEST_PUSH

hooks = Hooks(large_bodies=[LargeBody(r"\S+ /api/v1/environments/[^/]+/revisions/", limit=LARGEST_PUSH)])
