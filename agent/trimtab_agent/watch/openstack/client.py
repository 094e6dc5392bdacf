"""GET requests to Nova and Placement, within a budget. Every failure becomes a sentence that holds no secret."""

import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar
from urllib.parse import quote

import msgspec
from keystoneauth1 import exceptions
from keystoneauth1.access import AccessInfoV3
from keystoneauth1.adapter import Adapter
from keystoneauth1.identity import BaseIdentityPlugin
from keystoneauth1.identity.v3 import ApplicationCredential
from keystoneauth1.session import Session

from trimtab_agent.watch.openstack import shapes
from trimtab_agent.watch.openstack.known import LONG_AGO, Server
from trimtab_agent.watch.text import shown

CALL_SECONDS = 20
PAGE = 1000
_PLACEMENT_VERSION = "1.15"  # the first to date an allocation

T = TypeVar("T")


class Unreadable(Exception):
    def __init__(self, why: str, status: int = 0) -> None:
        super().__init__(why)
        self.status = status  # 0 if the service gave none


class Spent(Exception):
    """The poll has used its calls or its time."""


def credential_session(auth_url: str, credential_id: str, secret: str, verify: bool | str = True) -> Session:
    """`verify` may be the path of a CA's certificate."""
    auth = ApplicationCredential(
        auth_url=auth_url, application_credential_id=credential_id, application_credential_secret=secret
    )
    return Session(auth, verify=verify, timeout=CALL_SECONDS, app_name="trimtab")


class Client:
    """Keep one between polls, and its token and connections are used again. Give the session a timeout."""

    def __init__(
        self,
        session: Session,
        region: str = "",
        interface: str | list[str] = "public",
        endpoints: dict[str, str] | None = None,
    ) -> None:
        """`endpoints` replace the catalog's, by service type."""

        def adapter(service_type: str, version: str | None) -> Adapter:
            return Adapter(
                session,
                service_type=service_type,
                version=version,
                interface=interface,
                region_name=region or None,
                endpoint_override=(endpoints or {}).get(service_type),
            )

        session.redirect = False  # a redirect would carry the secret or the token to wherever it points
        self.session = session
        self.nova, self.placement = adapter("compute", "2.1"), adapter("placement", None)
        self.microversion = "2.1"
        self.now = LONG_AGO  # by Nova's clock, at its last answer
        self.calls = 0
        self._most_calls, self._deadline = float("inf"), float("inf")

    @contextlib.contextmanager
    def budget(self, calls: float, seconds: float) -> Iterator[None]:
        outer = self._most_calls, self._deadline
        self._most_calls, self._deadline = self.calls + calls, time.monotonic() + seconds
        try:
            yield
        finally:
            self._most_calls, self._deadline = outer

    def half_the_budget(self) -> contextlib.AbstractContextManager[None]:
        return self.budget((self._most_calls - self.calls) / 2, (self._deadline - time.monotonic()) / 2)

    def sign_in(self) -> None:
        with explained("Keystone", "signing in"):
            self.session.get_token()

    @property
    def has_access_rules(self) -> bool:
        """By the token in hand, so it makes no call."""
        token = self.session.auth.auth_ref if isinstance(self.session.auth, BaseIdentityPlugin) else None
        return isinstance(token, AccessInfoV3) and bool(token.application_credential_access_rules)

    def require_one_region(self) -> None:
        """Given no region, keystoneauth takes each service's first endpoint, and those may be of different clouds."""
        if (
            self.nova.region_name
            or self.nova.endpoint_override
            or not isinstance(self.session.auth, BaseIdentityPlugin)
        ):
            return
        with explained("Keystone", "reading the catalog"):
            catalog = self.session.auth.get_access(self.session).service_catalog
            endpoints = catalog.get_endpoint_data_list("compute", self.nova.interface)
        if len(regions := sorted({shown(each.region_name or "") for each in endpoints})) > 1:
            raise Unreadable(f"The catalog has several regions: {', '.join(regions)}. Name one.")

    def compute(self, what: str, path: str, shape: type[T], query: dict[str, str] | None = None) -> T:
        answer, headers = self._get("Nova", self.nova, self.microversion, what, path, shape, query)
        self.now = _date(headers.get("date")) or datetime.now(UTC)
        return answer

    def allocations(self, path: str) -> tuple[shapes.Allocations, datetime | None]:
        """They come with the time at which they were written."""
        answer, headers = self._get(
            "Placement", self.placement, _PLACEMENT_VERSION, "allocations", path, shapes.Allocations, None
        )
        return answer, _date(headers.get("last-modified"))

    def page_of_servers(
        self, query: dict[str, str], marker: str = "", limit: int = PAGE, path: str = "/servers/detail"
    ) -> tuple[list[Server], str]:
        """Returns the servers of every project, and the next page's marker if there is one."""
        query = {"all_tenants": "1", "limit": str(limit), **query, **({"marker": marker} if marker else {})}
        page = self.compute("every project's servers", path, shapes.Servers, query)
        following = page.servers[-1].id if page.servers and has_next(page.servers_links) else ""
        if following and following == marker:
            raise Unreadable("Nova gave the same page of servers twice.")
        return [row.server() for row in page.servers], following

    def servers(self, query: dict[str, str], path: str = "/servers/detail") -> Iterator[Server]:
        return paged(lambda marker: self.page_of_servers(query, marker, path=path))

    def listed(self, server_id: str) -> Server | None:
        """Finds a server even if it is deleted, or if asking for it by ID gives this credential a 404."""
        found, _ = self.page_of_servers({"uuid": server_id, "changes-since": LONG_AGO.isoformat()}, limit=2)
        if any(server.id != server_id for server in found):
            raise ignored_filter()
        return found[0] if found else None

    def _get(
        self,
        service: str,
        adapter: Adapter,
        version: str,
        what: str,
        path: str,
        shape: type[T],
        query: dict[str, str] | None,
    ) -> tuple[T, dict[str, str]]:
        if self.calls >= self._most_calls or time.monotonic() >= self._deadline:
            raise Spent
        self.calls += 1
        with explained(service, f"reading {what}"):
            response = adapter.get(path, params=query, microversion=version, status_code_retries=1, log=False)
            if response.status_code != 200:
                raise exceptions.HttpError(http_status=response.status_code)
            answer = msgspec.json.decode(response.content, type=shape)
        return answer, {name.lower(): value for name, value in response.headers.items()}


def paged(page: Callable[[str], tuple[list[T], str]]) -> Iterator[T]:
    """Pages by marker. A `next` link is never followed, since the token would go to whichever host it names."""
    marker = ""
    while True:
        rows, marker = page(marker)
        yield from rows
        if not marker:
            return


def has_next(links: list[shapes.Link]) -> bool:
    return any(link.rel == "next" for link in links)


def segment(text: str) -> str:
    return quote(text, safe="")


def ignored_filter() -> Unreadable:
    return Unreadable("Nova ignores this credential's filters on servers. It needs the admin role.", 403)


@contextlib.contextmanager
def explained(service: str, doing: str) -> Iterator[None]:
    try:
        yield
    except exceptions.HttpError as error:
        raise Unreadable(_refusal(service, doing, error.http_status), error.http_status) from None
    except exceptions.ConnectTimeout:
        raise Unreadable(f"{service} did not answer in time.") from None
    except exceptions.SSLError:
        raise Unreadable(f"TLS with {service} failed. Is its certificate from a CA that is trusted here?") from None
    except (exceptions.ConnectionError, exceptions.DiscoveryFailure):
        raise Unreadable(f"{service} could not be reached.") from None
    except exceptions.CatalogException:
        raise Unreadable(f"The catalog has no endpoint of {service} for this region and interface.") from None
    except (exceptions.ClientException, msgspec.DecodeError, UnicodeError):
        raise Unreadable(f"{service} gave an answer that was not understood, on {doing}.") from None


def _refusal(service: str, doing: str, status: int) -> str:
    if status == 401:
        return f"{service} refused the credential (401). It is wrong or has expired, or its access rules forbid this."
    if status == 403:
        return f"{service} does not allow this credential {doing} (403). It needs the admin role."
    return f"{service} answered {status} on {doing}."


def _date(header: str | None) -> datetime | None:
    try:
        return shapes.utc(parsedate_to_datetime(header or ""))
    except ValueError:
        return None
