"""The messages of a configuration run, and what a run amounts to. See docs/agent-protocol.md."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any
from uuid import UUID

import msgspec

from trimtab_agent.shared.resources import File, Resource
from trimtab_agent.shared.services import Name, Text

MOST_EVENTS = 5000
MOST_MOVES = 3
MOST_LEFTOVERS = 200
MOST_TRIALS = 100
LONGEST_DIFF = 16 * 1024
MOST_FACT_BYTES = 256 * 1024
Count = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]
Moment = Annotated[float, msgspec.Meta(ge=0, lt=2**35)]  # seconds since 1970, by the host's clock

# An event's status.
CHANGED, PENDING, FAILED, SKIPPED = "changed", "pending", "failed", "skipped"
# Why it changed, or would. An action is a command that ran, which corrects nothing by itself.
INTENTIONAL, CORRECTIVE, BOTH, ADOPTED, UNKNOWN, ACTION = (
    "intentional",
    "corrective",
    "both",
    "adopted",
    "unknown",
    "action",
)
UNCHANGED = "unchanged"
PATH, PATH_TYPES = "path", ("file", "directory", "link")
# The triggers of runs that apply only a part of the catalog. Those say nothing of the rest, nor of a revision.
DRIFT_TRIGGER, SERVICES_TRIGGER = PARTIAL_TRIGGERS = ("drift", "services")

STATES = (FAILED, CORRECTIVE, UNKNOWN, INTENTIONAL, PENDING)  # a run is the first of these that it has
_COUNTED_AS = {
    INTENTIONAL: INTENTIONAL,
    ADOPTED: INTENTIONAL,
    ACTION: INTENTIONAL,
    CORRECTIVE: CORRECTIVE,
    BOTH: CORRECTIVE,
}


class _Part(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Event(msgspec.Struct, frozen=True):
    """One property of one resource. Values are plain JSON, and None for a sensitive one."""

    type: Name
    path: Text
    property: Name
    status: Name
    change: Name = ""  # empty where it failed or was skipped before anything was compared
    before: Any = None
    after: Any = None
    diff: Annotated[str, msgspec.Meta(max_length=LONGEST_DIFF)] = ""
    message: Text = ""
    origin: Text = ""


def unlisted_service(service: str, origin: str = "") -> Event:
    """Pending, not failed: it is the service that is unwell, and a fix to it must be able to roll out."""
    message = (
        "Its file is in place, but it is not in the catalog, as after DeregisterCriticalServiceAfter. "
        'The host\'s page or "trimtab-agent status" says more.'
    )
    return Event(
        "catalog_service", service, "listed", PENDING, before=False, after=True, message=message, origin=origin
    )


def trace_key(kind: str, path: str) -> str:
    """What agent and server know a thing on a host by. A path has one key, whatever its type becomes."""
    return f"{PATH if kind in PATH_TYPES else kind}:{path}"


def holds_secret(resource: Resource) -> bool:
    """Whether it puts a secret on the host that a later run could read back."""
    return resource.sensitive and not resource.absent and bool(resource.secret_property)


def count(events: Iterable[Event]) -> dict[str, int]:
    counts = dict.fromkeys((*STATES, SKIPPED), 0)
    for event in events:
        counts[_COUNTED_AS.get(event.change, UNKNOWN) if event.status == CHANGED else event.status] += 1
    return counts


def state_of(counts: Mapping[str, int], error: str = "") -> str:
    return FAILED if error else next((state for state in STATES if counts.get(state)), UNCHANGED)


class PauseOrder(_Part, frozen=True):
    id: Name  # the agent obeys each once
    seconds: int  # 0 ends a pause that an order began
    reason: Text = ""
    by: Name = ""


class ConfigOrders(_Part, frozen=True):
    """The host's section of the poll."""

    run: int  # a run is due when this is above the last one that the agent has had
    seconds_between: float
    noop: bool = False
    paused: str = ""  # why the server holds its runs: its environment's pause, say, or its maintenance
    leave: bool = False  # it has moved, and is to give up its last environment's secrets and services even if paused
    render: int = 0  # changes when a list of services that its templates read has
    on_drift: Name = "report"
    pause: PauseOrder | None = None  # until the agent says that it has obeyed it


class Pause(_Part, frozen=True):
    until: Moment
    reason: Text
    by: Name = ""
    order: Name = ""  # the ID of the order that began it; empty if it was set on the host


class ConfigState(_Part, frozen=True):
    """From an agent that runs with --configure: in each new session, and when it changes."""

    pause: Pause | None = None


class AssignmentAsk(_Part, frozen=True):
    hint: Name = ""  # --environment; it decides nothing


class Assignment(_Part, frozen=True):
    environment: str
    orders: ConfigOrders
    rollout: int = 0  # a revision with its variables; 0 while the host has been given none
    revision: str = ""
    plugins: dict[str, str] = {}  # SHA-256 by file name
    on_trial: bool = False  # it has not completed, so the agent is to note what it changes
    held: dict[str, str] = {}  # by `trace_key`, the former environment whose secret may still be there


class CatalogAsk(_Part, frozen=True):
    """The facts, and the assignment whose plugins gathered them."""

    environment: Name
    rollout: Count
    facts: dict[str, Any]
    # The revisions, by rollout, that changed this host while on trial, and whose end the agent has not heard.
    trials: Annotated[dict[Count, Name], msgspec.Meta(max_length=MOST_TRIALS)] = {}
    abilities: Annotated[tuple[Name, ...], msgspec.Meta(max_length=1000)] = ()  # see `abilities`


class CatalogAnswer(_Part, frozen=True):
    """If `assignment` has another environment or rollout than was asked for, sync again. Nothing was compiled."""

    assignment: Assignment
    resources: tuple[Resource, ...] = ()
    error: str = ""  # why it does not compile
    abandoned: tuple[int, ...] = ()  # of the trials: replaced without completing, and to be undone
    kept: tuple[int, ...] = ()  # of the trials: never to be undone. The rest are still open.
    unlisted: tuple[str, ...] = ()  # the IDs of its services that discovery does not list now
    secrets: tuple[str, ...] = ()  # the values that `resources` hold, for the agent to mask in output
    basis: str = ""  # for a `RenderAsk`, if a template called services()


class RenderAsk(_Part, frozen=True):
    """What the agent's catalog was compiled from."""

    basis: Name
    facts: dict[str, Any]


class RenderAnswer(_Part, frozen=True):
    """Empty if the host is paused or in noop, or its catalog is out of date. A full run follows each of those."""

    files: tuple[File, ...] = ()  # all whose templates call services()
    secrets: tuple[str, ...] = ()
    error: str = ""


class Leftover(_Part, frozen=True):
    """Something that the agent does not undo: an abandoned rollout's doing, or a former environment's secret."""

    rollout: Count
    type: Name
    path: Text
    why: Text
    environment: Name = ""  # of a secret


class RunReport(_Part, frozen=True):
    id: UUID  # a report that is sent twice is one run
    started: Moment
    finished: Moment
    trigger: Name  # start, interval, order, apply, or one of PARTIAL_TRIGGERS
    counts: dict[Name, Count]
    environment: Name = ""
    rollout: Count = 0
    order: Count = 0  # the last `ConfigOrders.run` that it has seen
    noop: bool = False
    cached_since: Moment | None = None  # the server was away, so it used the catalog that it got at this time
    outage: bool = False  # the server could not be reached, so a failure says nothing of the revision
    resources: Count = 0
    events: Annotated[tuple[Event, ...], msgspec.Meta(max_length=MOST_EVENTS)] = ()  # failures first, if not all fit
    error: Text = ""  # what kept it from going through its resources
    warnings: Annotated[tuple[Text, ...], msgspec.Meta(max_length=100)] = ()
    loop: Annotated[tuple[Name, ...], msgspec.Meta(max_length=10)] = ()  # the environments that it was sent round
    # The latest rollouts whose changes the agent has noted. It cannot undo any other.
    traced: Annotated[tuple[Count, ...], msgspec.Meta(max_length=MOST_TRIALS)] = ()
    leftovers: Annotated[tuple[Leftover, ...], msgspec.Meta(max_length=MOST_LEFTOVERS)] = ()
    left: bool = False  # it has removed all that it may of its former environments' secrets and services
    gone: Annotated[tuple[Text, ...], msgspec.Meta(max_length=MOST_EVENTS)] = ()  # secrets, by `trace_key`
