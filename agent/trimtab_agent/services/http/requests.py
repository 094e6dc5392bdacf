"""Reading a request and writing its answer, errors included."""

from collections.abc import Mapping

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from trimtab_agent.runtime.errors import Unreachable
from trimtab_agent.runtime.identity import Identity
from trimtab_agent.services.actions import Unknown
from trimtab_agent.services.ledger import Refused
from trimtab_agent.services.registry import Clash
from trimtab_agent.services.store import NotSaved
from trimtab_agent.shared.credentials import consul_secret, proof_of
from trimtab_agent.shared.datacenter import require_datacenter
from trimtab_agent.shared.documents import decode, parse_json, too_large
from trimtab_agent.shared.fields import Fields
from trimtab_agent.shared.kv import TooLarge
from trimtab_agent.shared.tree import BadInput
from trimtab_agent.shared.unsupported import Query, refuse_parameters, unserved

IDENTITY = web.AppKey("identity", Identity)
RETRY_AFTER_SECONDS = 5
_STATUS_OF = {BadInput: 400, Refused: 403, Unknown: 404, Clash: 409, TooLarge: 413, NotSaved: 507}


def token_of(request: web.Request) -> str:
    return proof_of(consul_secret(request.query, request.headers))


def query_of(request: web.Request) -> Query:
    return list(request.query.items())


def taking(handler: Handler, *parameters: str) -> Handler:
    """The handler, refusing any parameter but these and those that every call takes."""

    async def checked(request: web.Request) -> web.StreamResponse:
        refuse_parameters(query_of(request), parameters)
        return await handler(request)

    return checked


async def fields_of(request: web.Request) -> Fields:
    return Fields(parse_json(decode(await request.read())))


def json_response(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def _error(status: int, text: str, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(status=status, text=text, headers={"X-Content-Type-Options": "nosniff", **(headers or {})})


@web.middleware
async def plain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Consul's errors are plain text."""
    try:
        require_datacenter(request.query.items(), request.app[IDENTITY].datacenter)
        return await handler(request)
    except (BadInput, Refused, Unknown, Clash, NotSaved) as error:
        return _error(_STATUS_OF[type(error)], str(error))
    except Unreachable as error:
        text = f"The agent needs the server for this, and cannot ask it now: {error}"
        return _error(503, text, {"Retry-After": str(RETRY_AFTER_SECONDS)})
    except web.HTTPRequestEntityTooLarge:
        return _error(413, f"The body is {too_large()}")
    except web.HTTPMethodNotAllowed as error:
        allowed = ", ".join(sorted(error.allowed_methods))
        return _error(
            405, f"The method {request.method} is not allowed here. Use one of: {allowed}.", {"Allow": allowed}
        )
    except web.HTTPNotFound:
        return _error(*unserved(request.path.removeprefix("/v1/")))
