import os
from typing import Any, Dict, List, Sequence

import nova.conf
from nova.scheduler import weights
from oslo_log import log

from trimtab_weigher.options import GROUP, OPTIONS
from trimtab_weigher.refresher import Refresher

LOG = log.getLogger(__name__)
CONF = nova.conf.CONF
CONF.register_opts(OPTIONS, group=GROUP)
_WITH_NOVAS_PENALTY = {"nova.scheduler.weights.all_weighers", "nova.scheduler.weights.compute.BuildFailureWeigher"}


class EvidenceWeigher(weights.BaseHostWeigher):
    """Puts last the hosts whose failed builds were their own fault. Without fresh verdicts, it weighs nothing."""

    minval, maxval = 0, 1

    def __init__(self) -> None:
        self._refreshers: Dict[int, Refresher] = {}
        # A bad value raises when it is first read. That must be now, at the start, and not in somebody's request.
        self._multiplier = dict(CONF[GROUP])["weight_multiplier"]
        scheduler = CONF.filter_scheduler
        if scheduler.build_failure_weight_multiplier and _WITH_NOVAS_PENALTY.intersection(scheduler.weight_classes):
            LOG.warning("Nova still sidelines hosts. Set [filter_scheduler] build_failure_weight_multiplier = 0.")

    def weight_multiplier(self, host_state: Any = None) -> float:  # before Stein, Nova gives no host
        return -self._multiplier

    def weigh_objects(self, weighed_obj_list: Sequence[Any], weight_properties: Any) -> List[float]:
        return self._penalties([each.obj for each in weighed_obj_list])

    def _weigh_object(self, host_state: Any, weight_properties: Any) -> float:
        """Nova requires it of a weigher, but calls only `weigh_objects`."""
        return self._penalties([host_state])[0]

    def _penalties(self, host_states: Sequence[Any]) -> List[float]:
        verdicts = self._refresher().current()
        return verdicts.penalties([each.host for each in host_states]) if verdicts else [0.0] * len(host_states)

    def _refresher(self) -> Refresher:
        """Nova makes its weighers and then forks its workers. No thread survives that, so each starts its own."""
        pid = os.getpid()
        if pid not in self._refreshers:
            new = Refresher(CONF[GROUP])
            if self._refreshers.setdefault(pid, new) is new:  # of several threads, one gets here
                new.start()
        return self._refreshers[pid]
