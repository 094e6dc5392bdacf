from django.utils.html import format_html
from django.utils.safestring import SafeString

from apps.consul.models import Coverage
from apps.core.pages.cells import Cell

_LOOKS: dict[str, tuple[str, str]] = {
    Coverage.OBSERVED: ("good", "observed"),
    Coverage.PARTIAL: ("warn", "in part"),
    Coverage.UNOBSERVED: ("warn", "not observed"),
    Coverage.EXTERNAL: ("plain", "no agent"),
}


class CoverageBadge(Cell):
    def html(self) -> SafeString:
        return format_html('<span class="badge {}">{}</span>', *_LOOKS[self.text])
