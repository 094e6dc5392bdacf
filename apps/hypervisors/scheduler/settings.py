"""Every weight and threshold of the scheduler. Times are in seconds."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

Ratio = Annotated[float, Meta(ge=0.1, le=100)]
Weight = Annotated[float, Meta(ge=0, le=1_000_000)]
Share = Annotated[float, Meta(ge=0, le=1)]
Score = Annotated[float, Meta(ge=0.1, le=30)]
Seconds = Annotated[float, Meta(ge=1, le=86_400)]
Count = Annotated[int, Meta(ge=1, le=30)]  # within what a record remembers


class Strategy(StrEnum):
    SPREAD = "spread"
    PACK = "pack"


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    # Placement. Each weigher scores 0 to 1 before its weight, and the three resources weigh 1 each.
    strategy: Strategy = Strategy.SPREAD
    cpu_ratio: Ratio = 4.0
    memory_ratio: Ratio = 1.0
    disk_ratio: Ratio = 1.0
    busy_weight: Weight = 2.0
    busy_builds: Count = 5  # in flight on a host, for half of that weight
    penalty_weight: Weight = 3.0  # at full penalty, an empty host ranks level with a full one
    preference_weight: Weight = 10.0

    # Attempts
    max_attempts: Count = 3
    last_attempt_delay: Seconds = 20.0
    patience: Seconds = 900.0  # how long a request may wait for the fleet
    silent_host_wait: Seconds = 60.0  # when only a host that is not reporting would fit
    build_stall: Seconds = 60.0
    build_timeout: Seconds = 300.0
    least_image_rate: Annotated[float, Meta(ge=0.1, le=10_000)] = 10.0  # MiB/s; fetching at it adds to both above
    probation_builds: Count = 2

    # Canaries
    canary_timeout: Seconds = 60.0
    control_interval: Seconds = 10.0
    excuse_time: Seconds = 600.0  # after a false alarm, the tenant that raised it cannot hold that host
    excused_canary_interval: Seconds = 60.0
    probe_step: Seconds = 30.0
    probe_interval_max: Seconds = 120.0
    degraded_probe_interval: Seconds = 300.0
    readmit_passes: Count = 2
    ejection_share: Share = 0.5
    outage_hosts: Count = 3

    # Test builds
    trial_passes: Count = 5  # in a row, which end a trial once no point is left

    # Score
    half_life: Seconds = 1800.0
    canary_point: Share = 0.5
    success_credit: Share = 0.125  # in points, so eight test builds that pass cancel a failure
    degraded_score: Score = 2.5  # more than two failed test builds give
    full_penalty_score: Score = 4.0
    readmit_score: Score = 1.5

    # Images and tenants
    mark_time: Seconds = 120.0
    mark_growth: Ratio = 4.0
    mark_time_max: Seconds = 3600.0
    quarantine_failures: Count = 5
    throttle_failures: Count = 6
    quarantine_window: Seconds = 600.0
    throttle_interval: Seconds = 60.0
