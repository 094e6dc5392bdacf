from apps.agents.models import Host
from apps.core.extensions import Hooks

hooks = Hooks(hosts_in_maintenance=lambda: Host.objects.in_maintenance().order_by().values_list("name", flat=True))
