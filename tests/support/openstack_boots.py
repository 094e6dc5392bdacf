"""The stand-in cloud, with the calls that boot and delete a server, as a member of one project may."""

import json

from aiohttp import web

from tests.support.openstack_stand_in import CREDENTIAL_ID, SECRET, StandInCloud, detail

SERVERS = "/compute/v2.1/servers"
PROJECT, USER = "trimtab-test", "trimtab"
IMAGE = "11111111-1111-4111-8111-111111111111"


def _not_found():
    return web.json_response({"itemNotFound": {"code": 404, "message": "Not found."}}, status=404)


class BootableCloud(StandInCloud):
    def __init__(self, *arguments, **options):
        self.broken, self.hung, self.full, self.bad_images = set(), set(), set(), set()
        self.boot_credentials = {"boots": PROJECT}  # each one's project, by ID; its secret is the ID and SECRET
        self.soft_deletes = False
        self.afterwards = None  # given each request that has been carried out; it may return a status to send instead
        self.owners = {}  # by server: its user and metadata
        self._logins = {}  # by token
        super().__init__(*arguments, **options)

    def boot_credential(self, key="boots"):
        ids = {"application_credential_id": key, "application_credential_secret": f"{key} {SECRET}"}
        return {**ids, "image": IMAGE, "flavor": "tiny"}

    def own_servers(self):
        return [guest for guest in self.guests.values() if guest.id in self.owners and guest.status != "DELETED"]

    def build(self, wanted, project=PROJECT, user=USER):
        host, image = wanted["host"], wanted["imageRef"]
        fails = host in self.broken or host in self.full or image in self.bad_images
        status = "BUILD" if host in self.hung else "ERROR" if fails else "ACTIVE"
        how = {"fault": "No valid host was found."} if host in self.full else {}
        tried = [] if host in self.full else [host]
        key = self.boot(*tried, image=image, project=project, status=status, name=wanted["name"], **how)
        self.owners[key] = {"user_id": user, "metadata": wanted["metadata"]}
        return key

    def unhang(self, host):
        self.hung.discard(host)
        for guest in self.own_servers():
            if guest.host == host and guest.task == "deleting":
                self.delete(guest.id)

    async def _sign_in(self, request):
        given = (await request.json())["auth"]["identity"]["application_credential"]
        if given["id"] == CREDENTIAL_ID:
            return await super()._sign_in(request)
        if given["id"] not in self.boot_credentials or given["secret"] != f"{given['id']} {SECRET}":
            raise web.HTTPUnauthorized
        self.tokens.add(token := f"boot-token-{len(self._logins)}-{SECRET}")
        self._logins[token] = given["id"]
        endpoint = {"interface": "public", "region_id": "RegionOne", "url": f"{self.url}/compute/v2.1"}
        body = {"expires_at": "2999-01-01T00:00:00Z", "catalog": [{"type": "compute", "endpoints": [endpoint]}]}
        body |= {"project": {"id": self.boot_credentials[given["id"]]}, "user": {"id": USER}}
        return web.json_response({"token": body}, status=201, headers={"X-Subject-Token": token})

    @web.middleware
    async def _guard(self, request, handler):
        if (login := self._logins.get(request.headers.get("X-Auth-Token"))) is None:
            return await super()._guard(request, handler)
        if login not in self.boot_credentials:
            raise web.HTTPUnauthorized

        async def as_member(request):
            response = await self._as_member(request, handler, self.boot_credentials[login])
            return web.Response(status=lost) if (lost := self.afterwards and self.afterwards(request)) else response

        return await super()._guard(request, as_member)

    async def _as_member(self, request, handler, project):
        key, _, rest = request.path.removeprefix(SERVERS).strip("/").partition("/")
        if request.method == "POST" and not key:
            return web.json_response({"server": {"id": self.build((await request.json())["server"])}}, status=202)
        if key in ("", "detail"):
            return web.json_response({"servers": self._listed(project, request.query.get("name"))})
        guest = self.guests.get(key)
        if not guest or guest.status == "DELETED" or guest.project != project:
            return _not_found()
        if request.method == "GET":
            return await handler(request) if rest else web.json_response({"server": self._shown(guest)})
        if guest.host in self.hung:
            self.change(key, task="deleting")
        elif self.soft_deletes and request.method == "DELETE":
            self.change(key, status="SOFT_DELETED")
        else:
            assert request.method == "DELETE" or json.loads(await request.text()) == {"forceDelete": None}
            self.delete(key)
        return web.Response(status=204)

    def _listed(self, project, name):
        shown = [self._shown(guest) for guest in reversed(self.own_servers()) if guest.project == project]
        return [server for server in shown if not name or name in server.get("name", "")]

    def _shown(self, guest):
        if self.in_down_cell.intersection(guest.tried):
            return {"id": guest.id, "status": "UNKNOWN"}
        return detail(guest) | self.owners[guest.id]
