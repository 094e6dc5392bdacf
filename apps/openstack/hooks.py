from apps.agents.models import Host
from apps.core.actor import Role
from apps.core.extensions import Hooks, HostCard
from apps.openstack import cells, timeline
from apps.openstack.models import ComputeHost


def _host_cards(host: Host) -> list[HostCard]:
    if not (row := ComputeHost.objects.filter(agent__host=host, agent__revoked_at=None).as_seen_now().first()):
        return []
    shown = {"verdict": cells.verdict(row), "service": cells.service(row), "penalty": cells.penalty(row)}
    return [HostCard("runs", "openstack/host_card.html", {"row": row, "builds": cells.failed_builds(row), **shown})]


hooks = Hooks(
    navigation=[("openstack-clouds", "OpenStack", Role.VIEWER)], host_cards=_host_cards, timeline=timeline.strands
)
