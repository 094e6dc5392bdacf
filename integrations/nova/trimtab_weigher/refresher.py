"""Keeps one process's verdicts fresh."""

import threading
import time
from typing import Any, Optional

from oslo_log import log

from trimtab_weigher.verdicts import NoVerdicts, Verdicts, fetch

LOG = log.getLogger(__name__)
FIRST_WAIT = 0.5


class Refresher:
    """Under eventlet, Nova has made `threading`, `time` and sockets green before it loads a weigher."""

    def __init__(self, conf: Any) -> None:
        self._conf = conf
        self._verdicts: Optional[Verdicts] = None
        self._problem: Optional[str] = None
        self._has_tried = threading.Event()

    def start(self) -> None:
        """Gives Trimtab a moment to answer, or each worker would send its first build to a broken host."""
        threading.Thread(target=self._run, name="trimtab-weigher", daemon=True).start()
        self._has_tried.wait(FIRST_WAIT)

    def current(self) -> Optional[Verdicts]:
        verdicts = self._verdicts
        return verdicts if verdicts and time.monotonic() < verdicts.expires else None

    def _run(self) -> None:
        while True:
            self._refresh()
            self._has_tried.set()
            time.sleep(self._conf.refresh_interval)

    def _refresh(self) -> None:
        try:
            self._verdicts, problem = fetch(self._conf), ""
        except Exception as error:  # this thread must outlive anything
            self._verdicts, problem = None, str(error) if isinstance(error, NoVerdicts) else repr(error)
        if problem != self._problem:
            self._problem = problem
            if problem:
                LOG.warning("Weighing no host by Trimtab's verdicts: %s", problem)
            else:
                LOG.info("Weighing hosts by Trimtab's verdicts.")
