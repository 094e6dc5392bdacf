"""The shapes of the hypervisors' pictures: a capacity bar, a decision, and a penalty over time."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils.html import format_html
from django.utils.safestring import SafeString

from apps.core.pages.cells import Cell
from apps.hypervisors import explanations
from apps.hypervisors.models import Hypervisor
from apps.hypervisors.scheduler.decision import Candidate, Decision
from apps.hypervisors.scheduler.weighers import WEIGHERS

NEARLY_BOOKED = 0.9


@dataclass(frozen=True)
class Gauge(Cell):
    share: float

    def html(self) -> SafeString:
        bar = (
            '<svg viewBox="0 0 100 4" preserveAspectRatio="none" aria-hidden="true"><rect width="{}" height="4"/></svg>'
        )
        tone = " warn" if self.share >= NEARLY_BOOKED else ""
        return format_html('<span class="gauge{}">{}' + bar + "</span>", tone, self.text, round(100 * self.share))


def gauge(used: float, limit: int, unit: str = "") -> Gauge:
    share = min(used / limit, 1.0) if limit else float(bool(used))
    if unit == "MiB" and limit >= 10 * 1024:
        return Gauge(f"{used / 1024:,.1f} of {limit / 1024:,.0f} GiB", share)
    return Gauge(f"{used:,} of {limit:,} {unit}".strip(), share)


def gauges(hypervisor: Hypervisor) -> dict[str, Gauge]:
    named = {"vCPUs": ("vcpus", ""), "Memory": ("memory_mb", "MiB"), "Disk": ("disk_gb", "GiB")}
    usage = hypervisor.usage
    return {title: gauge(usage[key].used, usage[key].limit, unit) for title, (key, unit) in named.items()}


def decision_chart(decision: Decision) -> dict[str, object]:
    """A bar for each candidate, on a scale of 100. What counts for it stacks to the right of zero, the rest left."""
    candidates = [decision.winner, *decision.runners_up] if decision.winner else []
    weighers = [name for name in WEIGHERS if any(each.scores.get(name) for each in candidates)]
    left = max((-sum(min(score, 0) for score in each.scores.values()) for each in candidates), default=0)
    right = max((sum(max(score, 0) for score in each.scores.values()) for each in candidates), default=0)
    scale = 100 / max(left + right, 0.01)
    rejected = [
        {
            "rule": explanations.RULES[each.rule],
            "count": each.count,
            "needed": explanations.amount(each.rule, each.needed),
            "hosts": [(host, explanations.amount(each.rule, has)) for host, has in each.available.items()],
            "more": each.count - len(each.available),
        }
        for each in decision.rejected
    ]
    return {
        "weighers": weighers,
        "zero": round(left * scale, 2),
        "rows": [_candidate(each, weighers, left * scale, scale) for each in candidates],
        "unlisted": decision.eligible - len(candidates),
        "rejected": rejected,
    }


def _candidate(candidate: Candidate, weighers: list[str], zero: float, scale: float) -> dict[str, object]:
    left = right = zero
    parts = []
    for name in weighers:
        score = candidate.scores.get(name, 0.0)
        width = abs(score) * scale
        x = right if score >= 0 else left - width
        left, right = min(left, x), max(right, x + width)
        parts.append({"weigher": name, "score": score, "x": round(x, 2), "width": round(width, 2)})
    cautions = [explanations.CAUTIONS[each] for each in candidate.cautions]
    return {"host": candidate.host, "total": candidate.total, "parts": parts, "cautions": cautions}


_LEFT, _WIDTH, _BASELINE, _HEIGHT = 34, 600, 92, 84
_SPANS = [timedelta(minutes=10), timedelta(hours=1), timedelta(hours=6), timedelta(hours=24)]


def penalty_chart(hypervisor: Hypervisor, now: datetime) -> dict[str, object] | None:
    """Over the shortest span that holds the last day's samples. None if it has had no penalty in that time."""
    recent = list(hypervisor.samples.filter(at__gt=now - _SPANS[-1]).values_list("at", "penalty"))
    before = hypervisor.samples.filter(at__lte=now - _SPANS[-1]).values_list("penalty", flat=True).last() or 0.0
    if not before and not any(penalty for _, penalty in recent):
        return None
    end = now.replace(second=0, microsecond=0) + timedelta(minutes=1)  # so that the page changes once a minute
    span = _SPANS[-1] if before else next((each for each in _SPANS if end - each < recent[0][0]), _SPANS[-1])
    ticks = [(_LEFT + _WIDTH * step / 5, f"{end - span + span * step / 5:%H:%M}") for step in range(5)]
    return {"path": _steps(before, [(1 - (end - at) / span, penalty) for at, penalty in recent]), "ticks": ticks}


def _steps(first: float, samples: Sequence[tuple[float, float]]) -> str:
    moves = "".join(f"H{_LEFT + _WIDTH * max(x, 0):.1f}V{_BASELINE - _HEIGHT * y:.1f}" for x, y in samples)
    return f"M{_LEFT} {_BASELINE}V{_BASELINE - _HEIGHT * first:.1f}{moves}H{_LEFT + _WIDTH}V{_BASELINE}"
