from apps.environments.models.drift import HostDrift
from apps.environments.models.hosts import RULES_TOPIC, Departure, Fact, HostConfig, Rule
from apps.environments.models.revisions import Blob, BlobSalt, Revision
from apps.environments.models.rollouts import Admission, Rollout, Setup
from apps.environments.models.runs import Correction, Leftover, Run, RunTally
from apps.environments.models.secrets import Erasure, Secret
from apps.environments.models.service_lists import LISTS_TOPIC, ServiceList

__all__ = [
    "LISTS_TOPIC",
    "RULES_TOPIC",
    "Admission",
    "Blob",
    "BlobSalt",
    "Correction",
    "Departure",
    "Erasure",
    "Fact",
    "HostConfig",
    "HostDrift",
    "Leftover",
    "Revision",
    "Rollout",
    "Rule",
    "Run",
    "RunTally",
    "Secret",
    "ServiceList",
    "Setup",
]
