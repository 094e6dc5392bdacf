"""The messages between agent and server. docs/agent-protocol.md tells how they fit together.

Within a protocol version, fields are only ever added, each with a default, and unknown fields are ignored.
"""

from typing import Annotated
from uuid import UUID

import msgspec

from trimtab_agent.shared.acl import Rule
from trimtab_agent.shared.catalog import Slice
from trimtab_agent.shared.datacenter import DEFAULT_DATACENTER
from trimtab_agent.shared.guests import GuestOrder
from trimtab_agent.shared.kv import Entry, Operation, Scope, check_key
from trimtab_agent.shared.runs import ConfigOrders
from trimtab_agent.shared.services import Check, CheckName, FileProblem, Impairment, Name, ServiceReport, Text

PROTOCOL = 1
PREFIX = f"/agent/v{PROTOCOL}/"
SESSION_HEADER = "X-Trimtab-Session"
METHOD_HEADER = "X-Trimtab-Method"  # of a call to Consul's API that an agent passes on as a POST
LOCK_HEADER = "X-Trimtab-Lock"  # on an answer that shows a lock's key
ONLY_NEWS_HEADER = "X-Trimtab-Only-News"  # on a blocking read: 304 will do if its index has not moved
# These two are under /v1/, where the rate of an agent's callers cannot crowd out its heartbeats.
KEY_NEWS_PATH, KEY_WRITES_PATH = "kv-news", "kv-writes"
MAX_MESSAGE_BYTES = 32 * 1024 * 1024
LONGEST_POLL = 45.0  # some NATs cut an idle connection at 60 s
MAX_WATCHED_TOPICS = 4096
MAX_WATCHED_TOKENS = 1024
MAX_WATCHED_KEYS = 4096

Number = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]
Short = Annotated[str, msgspec.Meta(pattern=r"\A[ -~]{0,64}\Z")]


class Message(msgspec.Struct, omit_defaults=True):
    pass


class Failure(Message):
    """The body of every answer that is not 200."""

    code: str
    message: str


# Failure codes that an agent acts on.
JOIN_REFUSED = "join-refused"
UNKNOWN_AGENT = "unknown-agent"
REVOKED = "revoked"
CONFLICT = "conflict"
WAIT = "wait"
NO_SESSION = "no-session"
BUSY = "busy"  # the server has done nothing with the message
OVER_LIMIT = "over-limit"
NOT_NOW = (BUSY, OVER_LIMIT)


class Enrol(Message):
    join_key: Name
    agent_id: UUID
    secret: Name  # the agent makes its own, so that a lost reply can be asked for again
    name: Name
    machine: Short
    address: Short


class Hello(Message):
    """Opens a session: one run of one agent process."""

    session: Short
    run: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]  # rises by one with each start
    machine: Short  # differs between machines
    place: Short  # differs between boots, and between copies of the data folder
    address: Short
    version: Short
    abilities: Annotated[tuple[Short, ...], msgspec.Meta(max_length=1000)] = ()  # see `abilities`


class Welcome(Message):
    host: str
    environment: str
    heartbeat_seconds: float
    datacenter: str = DEFAULT_DATACENTER
    address: str = ""  # the host's, as the catalog has it


class Heartbeat(Message):
    digests: dict[Short, Short] = {}  # by feature


class HeartbeatReply(Message):
    heartbeat_seconds: float
    out_of_step: tuple[str, ...] = ()  # features whose digest differs from the server's
    return_seconds: float = 0  # over which a large fleet spreads its return after an outage
    is_direct: bool = False  # it came through no proxy, so a refused connection would mean that the server is down
    blind_seconds: float | None = None  # for how long the server has been unable to tell what is wrong
    datacenter: str = DEFAULT_DATACENTER  # here too, since a session outlasts a restart of the server


class Verdict(Message):
    sync: str
    reason: str = ""


IN_SYNC = "in_sync"
UNAUTHORIZED = "unauthorized"
ZOMBIE = "zombie"
ORPHAN = "orphan"
STALE = "stale"
EVICTED = "evicted"
UNLISTED = (ZOMBIE, EVICTED)


class ServiceOrders(Message):
    seq: int  # the agent's last message that these reflect
    index: int
    verdicts: dict[str, Verdict] = {}  # by service ID; a reported service that is not here is in sync
    reload_order: int = 0  # the number of an order to read the files again and report in full
    in_maintenance: bool = False  # by an operator's word to the server


class Admission(Message):
    """A registration through the API, which the agent holds only once the server has committed it."""

    report: ServiceReport
    new_script: bool = False
    new_check: bool = False  # of any type; the report does not show all of a check's definition


DEREGISTER = "service.deregister"


class Act(Message):
    """A change that a token made on the agent, for the audit log."""

    number: Number
    token: Name
    action: Short
    subject: CheckName


class Sync(Message):
    seq: Number
    full: bool = False  # `services` is all that the host has
    services: tuple[ServiceReport, ...] = ()
    removed: tuple[Name, ...] = ()
    admissions: tuple[Admission, ...] = ()
    node_checks: tuple[Check, ...] = ()  # always all of them, like `problems`
    problems: tuple[FileProblem, ...] = ()
    acts: tuple[Act, ...] = ()
    reload_done: Number = 0  # the last `reload_order` that was carried out
    impairments: Annotated[tuple[Impairment, ...], msgspec.Meta(max_length=16)] = ()  # always all of them
    withdraws: bool = False  # this agent withdraws a file's service, so it removes one only when the file does


class SyncReply(Message):
    orders: ServiceOrders
    refusals: dict[str, str] = {}  # admissions that were turned down, by service ID
    digest: str = ""  # of all that the server now has from this agent


# Consul's clients look for the first three words.
TOKEN_UNKNOWN = "ACL not found: the token is unknown or was deleted"
TOKEN_EXPIRED = "ACL not found: the token has expired"


class TokenRights(Message):
    rules: tuple[Rule, ...] = ()
    expires_at: float | None = None
    refusal: str = ""  # set when the token is unknown or deleted

    def refusal_at(self, now: float) -> str:
        """Empty while the token can be used."""
        return self.refusal or (TOKEN_EXPIRED if self.expires_at is not None and self.expires_at <= now else "")


class KeyVersion(msgspec.Struct, frozen=True, array_like=True):
    index: Number
    rights: Short  # the fingerprint of those that the keys were filtered by


NO_KEYS = KeyVersion(0, "")


class KeyWatch(Message):
    token: str  # its secret: with a proof, a copy of an agent's folder could read values
    scope: Scope
    version: KeyVersion = NO_KEYS

    def __post_init__(self) -> None:
        check_key(self.scope.name, is_prefix=True)


class KeyNews(Message):
    version: KeyVersion = NO_KEYS
    as_of: int = 0  # with it, the agent has all changes up to this index
    entries: list[Entry] = []  # those that have changed since the agent's version, with tombstones
    is_whole: bool = False  # `entries` is instead all that there are
    is_withheld: bool = False  # it is a lock's, or the token may not read it: ask the server each time


class KeyWrite(Message):
    token: str
    operations: list[Operation]
    is_transaction: bool = False  # it came to /v1/txn, and is answered in that shape


class KeyWritten(Message):
    """The answer for the caller."""

    status: int
    body: bytes
    index: int = 0  # a copy that has reached it shows the write, or why it was declined

    @property
    def headers(self) -> dict[str, str]:
        kind = "application/json" if self.status in (200, 409) else "text/plain; charset=utf-8"
        return {"Content-Type": kind, "X-Content-Type-Options": "nosniff"}


class Poll(Message):
    """What the agent follows, with the version that it has of each. The answer comes when any differs."""

    wait: Annotated[float, msgspec.Meta(ge=0, le=LONGEST_POLL)] = 0
    service_orders: int = -1
    guest_orders: int | None = None  # None from a host that is no hypervisor
    config_orders: int | None = None  # None from an agent without --configure
    tokens: Annotated[dict[Name, int], msgspec.Meta(max_length=MAX_WATCHED_TOKENS)] = {}  # by proof
    topics: Annotated[dict[Text, Short], msgspec.Meta(max_length=MAX_WATCHED_TOPICS)] = {}
    keys: Annotated[dict[Short, KeyWatch], msgspec.Meta(max_length=MAX_WATCHED_KEYS)] = {}  # by a name of the agent's


class TokenUpdate(Message):
    version: int
    rights: TokenRights


class TopicUpdate(Message):
    version: str
    index: int
    slice: Slice


class PollReply(Message):
    index: int  # everything asked for is current up to here
    service_orders_version: int = -1
    service_orders: ServiceOrders | None = None
    guest_orders_version: int = -1
    guest_orders: tuple[GuestOrder, ...] | None = None  # all that are not confirmed yet
    config_orders_version: int = -1
    config_orders: ConfigOrders | None = None
    tokens: dict[str, TokenUpdate] = {}
    topics: dict[str, TopicUpdate] = {}
    keys: dict[str, KeyNews] = {}
