"""The calls that a test boot makes. docs/curing-openstack.md has an access rule for each, and for no other."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field
from requests import Response

from apps.openstack.cures.models import TestBoot
from trimtab_agent.watch.openstack import shapes
from trimtab_agent.watch.openstack.attempts import BUILD_EVENT
from trimtab_agent.watch.openstack.client import Client, Unreadable, explained, segment
from trimtab_agent.watch.text import shown

MICROVERSION = "2.74"  # the first that pins a server and still runs the scheduler's filters
MARK = "trimtab_test_boot"  # a key of the server's metadata
CELL_DOWN = "A cell of Nova's is down, so the server cannot be seen."
_HINTS = {
    401: "The boot credential is wrong or has expired, or its access rules forbid this.",
    406: "A test boot needs microversion 2.74, from the Train release.",
}

T = TypeVar("T")


class _Message(Struct):
    message: str = ""


class Server(Struct):
    id: str
    status: str = ""
    name: str = ""
    user_id: str = ""
    tenant_id: str = ""
    created: str = ""
    metadata: dict[str, str] = {}
    fault: _Message = field(default_factory=_Message)
    task: str | None = field(default=None, name="OS-EXT-STS:task_state")
    launched_at: str | None = field(default=None, name="OS-SRV-USG:launched_at")


class _One(Struct):
    server: Server


class _Many(Struct):
    servers: list[Server]


class Nova:
    """Signs in at once. Every method raises `Unreadable`."""

    def __init__(self, client: Client) -> None:
        self._adapter = client.nova
        client.sign_in()
        self.project_id, self.user_id = client.session.get_project_id() or "", client.session.get_user_id() or ""

    def require_may_delete(self, boot: TestBoot) -> None:
        """No server has the test boot's own ID, so this gets a 404 if it gets past the access rules."""
        self.delete(str(boot.pk))

    def create(self, boot: TestBoot) -> str:
        wanted = {"name": boot.server_name, "metadata": {MARK: str(boot.pk)}, "host": boot.host}
        wanted |= {"imageRef": str(boot.image), "flavorRef": boot.flavor, "networks": "none"}
        return self._read("boot it", _One, "POST", "/servers", json={"server": wanted}).server.id

    def find(self, boot: TestBoot) -> str:
        """The ID of its server, if it has one. A name is no proof, and a copy of the server would be younger."""
        listed = self._read("list servers", _Many, "GET", "/servers/detail", params={"name": boot.server_name}).servers
        own = (boot.server_name, str(boot.pk), boot.project_id or self.project_id, boot.user_id or self.user_id)
        found = [each for each in listed if (each.name, each.metadata.get(MARK), each.tenant_id, each.user_id) == own]
        return min(reversed(found), key=lambda each: each.created).id if found else ""

    def require_every_cell(self) -> None:
        """A filtered list leaves out a down cell's servers without a word. A plain one has them as UNKNOWN."""
        if any(each.status == "UNKNOWN" for each in self._read("list servers", _Many, "GET", "/servers").servers):
            raise Unreadable(CELL_DOWN)

    def server(self, key: str) -> Server | None:
        """None once it is gone."""
        if (answer := self._unless_gone("show the server", "GET", f"/servers/{segment(key)}")) is None:
            return None
        server = _decoded(answer, _One).server
        if server.status == "UNKNOWN":
            raise Unreadable(CELL_DOWN)
        return server

    def attempts(self, key: str) -> list[shapes.Event]:
        """Empty if no host has begun to build it."""
        path, doing = f"/servers/{segment(key)}/os-instance-actions", "show the server's actions"
        for action in self._read(doing, shapes.Actions, "GET", path).actions:
            if action.action == "create":
                whole = self._read(doing, shapes.OneAction, "GET", f"{path}/{segment(action.request_id)}").action
                return [each for each in whole.events or () if each.event == BUILD_EVENT]
        return []

    def delete(self, key: str) -> None:
        self._unless_gone("delete a server", "DELETE", f"/servers/{segment(key)}")

    def force_delete(self, key: str) -> None:
        self._unless_gone("force the delete", "POST", f"/servers/{segment(key)}/action", json={"forceDelete": None})

    def _read(self, doing: str, shape: type[T], method: str, path: str, **options: Any) -> T:
        return _decoded(_accepted(self._call(method, path, **options), doing), shape)

    def _unless_gone(self, doing: str, method: str, path: str, **options: Any) -> Response | None:
        """Only Nova's own 404 counts. A proxy's says nothing of the server."""
        answer = self._call(method, path, **options)
        return None if answer.status_code == 404 and "itemNotFound" in _faults(answer) else _accepted(answer, doing)

    def _call(self, method: str, path: str, **options: Any) -> Response:
        with explained("Nova", "a test boot"):
            return self._adapter.request(path, method, microversion=MICROVERSION, raise_exc=False, log=False, **options)


def _accepted(answer: Response, doing: str) -> Response:
    status = answer.status_code
    if status >= 300:
        why = _HINTS.get(status) or shown(" ".join(each.message for each in _faults(answer).values()), 500)
        raise Unreadable(f"Nova answered {status} when asked to {doing}. {why}".strip(), status)
    return answer


def _decoded(answer: Response, shape: type[T]) -> T:
    with explained("Nova", "a test boot"):
        return msgspec.json.decode(answer.content, type=shape)


def _faults(answer: Response) -> dict[str, _Message]:
    try:
        return msgspec.json.decode(answer.content, type=dict[str, _Message])
    except (msgspec.DecodeError, UnicodeError):
        return {}
