"""The scheduler's settings as a form. Types, ranges and defaults come from `Settings`, and the words from here."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from django import forms
from msgspec import inspect

from apps.hypervisors.models import SchedulerSettings
from apps.hypervisors.scheduler.settings import Settings


class Words(NamedTuple):
    label: str
    line: str
    unit: str = ""


GROUPS = {
    "Placement": {
        "strategy": Words("Strategy", "Spread prefers the emptiest host, and pack the fullest that fits."),
        "cpu_ratio": Words("CPU ratio", "Virtual CPUs given out for each real one."),
        "memory_ratio": Words("Memory ratio", "Memory given out for each MiB that a host has. Over 1, it may swap."),
        "disk_ratio": Words("Disk ratio", "Disk given out for each GiB of a pool. Over 1, the pool may fill."),
        "busy_weight": Words("Busy weight", "The most that builds in flight cost a host. Each free resource weighs 1."),
        "busy_builds": Words("Busy builds", "Builds in flight that cost a host half of the busy weight."),
        "penalty_weight": Words("Penalty weight", "At 3, an empty host at full penalty ranks level with a full one."),
        "preference_weight": Words("Preference weight", "For a simulated abuser's choice. No real request has one."),
    },
    "Attempts": {
        "max_attempts": Words("Attempts", "Builds that a request gets before it fails."),
        "last_attempt_delay": Words("Delay before the last", "Gives a passing fault time to pass.", "s"),
        "patience": Words("Patience", "How long a request may wait for the fleet, as in an outage.", "s"),
        "silent_host_wait": Words("Wait for a silent host", "When only a host that is not reporting would fit.", "s"),
        "build_stall": Words("Stall time", "A build that takes longer has its host held and tested.", "s"),
        "build_timeout": Words("Build timeout", "A build with no result by then has failed.", "s"),
        "least_image_rate": Words("Least image rate", "Fetching an image at this rate adds to those two.", "MiB/s"),
        "probation_builds": Words("Build cap", "Builds at once on a host that is new, readmitted or in doubt."),
    },
    "Canaries and test builds": {
        "canary_timeout": Words("Canary timeout", "A canary that has not booted by then has failed.", "s"),
        "control_interval": Words("Control interval", "Between the canaries that look for an outage's end.", "s"),
        "excuse_time": Words("Excuse time", "After a false alarm, its tenant cannot hold that host this long.", "s"),
        "excused_canary_interval": Words(
            "Retest interval", "The least time between a host's trials, or an excused tenant's canaries there.", "s"
        ),
        "probe_step": Words("Probe step", "A broken host waits this much longer after each failed probe.", "s"),
        "probe_interval_max": Words("Longest probe interval", "A broken host is probed at least this often.", "s"),
        "degraded_probe_interval": Words("Degraded interval", "How soon a degraded host is tested again.", "s"),
        "readmit_passes": Words("Passes to readmit", "Probes in a row that a broken host must pass."),
        "ejection_share": Words("Ejection share", "The most of the fleet that is ejected as broken, from 0 to 1."),
        "outage_hosts": Words("Outage hosts", "Canaries that fail on this many, with no success, mean an outage."),
        "trial_passes": Words("Trial passes", "Test builds in a row that end a trial, once no point is left."),
    },
    "Points against a host": {
        "half_life": Words("Half-life", "A failed test build is one point, and points halve in this time.", "s"),
        "canary_point": Words("Canary point", "For a canary that failed there and passed elsewhere."),
        "success_credit": Words("Success credit", "Taken off by each test build that passes."),
        "degraded_score": Words("Degraded score", "From this many points a host is degraded, and penalised."),
        "full_penalty_score": Words("Full penalty score", "At this many it bears the whole penalty weight."),
        "readmit_score": Words("Readmit score", "The most points that a readmitted host keeps."),
    },
    "Images and tenants": {
        "mark_time": Words("Mark time", "How long a first failure steers that image off that host.", "s"),
        "mark_growth": Words("Mark growth", "Each further failure multiplies that time by this."),
        "mark_time_max": Words("Longest mark", "That time grows no further.", "s"),
        "quarantine_failures": Words("Quarantine failures", "A private image that never booted is refused at these."),
        "throttle_failures": Words("Throttle failures", "A tenant is slowed at this many, over all such images."),
        "quarantine_window": Words("Failure window", "The time over which those failures are counted.", "s"),
        "throttle_interval": Words("Throttle interval", "A slowed tenant may try one such image in this time.", "s"),
    },
}
_WORDS = {name: words for group in GROUPS.values() for name, words in group.items()}


def _plain(value: Any) -> Any:
    """4.0 reads better as 4."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _field(setting: inspect.Field) -> forms.Field:
    words = _WORDS[setting.name]
    options: dict[str, Any] = {"label": words.label, "help_text": words.line, "required": False}
    kind: Any = setting.type
    if isinstance(kind, inspect.EnumType):
        return forms.ChoiceField(choices=[(each.value, each.value) for each in kind.cls], **options)
    number = forms.IntegerField if isinstance(kind, inspect.IntType) else forms.FloatField
    widget = forms.NumberInput({"placeholder": _plain(setting.default)})
    return number(min_value=kind.ge, max_value=kind.le, widget=widget, **options)


class SettingsForm(forms.ModelForm):
    class Meta:
        model = SchedulerSettings
        fields: list[str] = []

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        struct: Any = inspect.type_info(Settings)
        self.fields.update({setting.name: _field(setting) for setting in struct.fields})
        self.initial = {name: _plain(value) for name, value in self.instance.tracked_values().items()}

    def groups(self) -> Iterator[tuple[str, list[tuple[forms.BoundField, str, object]]]]:
        """Each field comes with its unit and, if the stored value is another, its default."""
        defaults = {name: _plain(getattr(Settings(), name)) for name in self.instance.changed if name in _WORDS}
        for title, group in GROUPS.items():
            yield title, [(self[name], words.unit, defaults.get(name)) for name, words in group.items()]

    def document(self) -> bytes:
        """One that was left empty is left out, and so takes its default."""
        given = {name: value for name, value in self.cleaned_data.items() if value not in (None, "")}
        return json.dumps(given).encode()
