"""What a run from a file and a run from the server have in common."""

import contextlib
import signal
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from trimtab_agent.config import downloads, pauses
from trimtab_agent.config.engine.apply import apply
from trimtab_agent.config.engine.setting import Failed, Outcome, Setting
from trimtab_agent.config.folder import ConfigData
from trimtab_agent.config.memory import Catalog
from trimtab_agent.config.plugins import Plugins
from trimtab_agent.config.result import Result
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.status import describe_pause
from trimtab_agent.shared.resources import Resource

STOPPED = "The run was stopped before it finished."


class Paused(Exception):
    pass


def obey_pause(folder: ConfigData) -> None:
    if pause := pauses.current(folder):
        raise Paused(f"This host is paused {describe_pause(pause)}")


def setting_for(folder: ConfigData, catalog: Catalog, noop: bool) -> Setting:
    """For a catalog from the server, with the host's copies of its plugins and sources."""
    code = downloads.read_plugins(folder.plugins, catalog.assignment.plugins)
    return Setting(
        records=folder.records,
        backups=folder.backups,
        services=folder.services,
        noop=noop,
        fetch=downloads.Sources(folder.sources).read,
        call_plugin=Plugins(code, catalog.resources).call,
        environment=catalog.assignment.environment,
        other_records=folder.local_records,
    )


def enforce(resources: Sequence[Resource], setting: Setting, result: Result) -> Outcome:
    began = time.perf_counter()
    outcome = apply(resources, setting)
    result.apply_seconds = time.perf_counter() - began
    result.events += outcome.events
    result.warnings += outcome.warnings
    result.traced, result.leftovers, result.gone = outcome.traced, outcome.leftovers, outcome.gone
    result.restart_unit = outcome.restart_unit
    return outcome


@contextlib.contextmanager
def concluding(result: Result) -> Iterator[None]:
    """However the run ends, `result` says so."""
    # As an exception, a stop also ends the plugin or command that is running.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except Paused as pause:
        result.paused = str(pause)
    except (Failed, CannotRun) as error:
        result.error = str(error)
    except KeyboardInterrupt:
        result.error = STOPPED
    except OSError as error:
        result.error = f"The run could not go on: {error}."
    except Exception as error:
        # Its message might quote a sensitive value.
        result.error = f"The run crashed with {type(error).__name__} at {_place_of(error)}."
    finally:
        signal.signal(signal.SIGTERM, before)
        result.finished = time.time()


def _place_of(error: Exception) -> str:
    place, step = "", error.__traceback__
    while step:
        place, step = f"{Path(step.tb_frame.f_code.co_filename).name}:{step.tb_lineno}", step.tb_next
    return place
