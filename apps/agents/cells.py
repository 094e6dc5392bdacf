from django.utils.html import format_html
from django.utils.safestring import SafeString

from apps.agents.models import Host, HostStatus
from apps.core.pages.cells import Badge, Cell, Link


class _InMaintenance(Link):
    def html(self) -> SafeString:
        return format_html("{} {}", super().html(), Badge(HostStatus.MAINTENANCE.value).html())


def host_cell(host: Host | None, text: str = "") -> Cell:
    """A link that also shows its maintenance, for a list with no column that does."""
    if host is None:
        return Cell(text)
    return (_InMaintenance if host.maintenance else Link)(text or host.name, host.get_absolute_url())
