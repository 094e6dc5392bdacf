from apps.core.extensions import Hooks, LargeBody
from apps.settings_file.api import LARGEST_ORDER

hooks = Hooks(large_bodies=[LargeBody(r"\S+ /api/v1/settings/apply/", pool="plans", limit=LARGEST_ORDER)])
