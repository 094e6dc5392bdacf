from typing import Any

from apps.core.pages.base import LivePage
from apps.monitoring.status import read_system


class SystemPage(LivePage):
    template_name = "monitoring/system.html"
    title = "System"
    section = "system"

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        return super().get_context_data(system=read_system())
