"""Plants a different string wherever a secret can enter, and looks for each in all that a real server gives out."""

import base64
import hashlib
import re
from collections import defaultdict

import httpx

from tests.support.fleet import client
from tests.support.url_table import ADMIN_SITE, CALLS, METHODS
from tests.support.waiting import until
from trimtab_agent.shared import consul_reads

# For the word before a route's argument: the API list that has its rows, and their field for each name of argument.
ROWS = {
    **{word: (word, {}) for word in ("agents", "alert-routes", "audit", "check-changes", "contenders", "deliveries")},
    **{word: (word, {}) for word in ("environments", "findings", "hosts", "hypervisors", "images", "instances")},
    **{word: (word, {}) for word in ("join-tokens", "policies", "rollouts", "rules", "rulings", "runs", "silences")},
    **{word: (word, {}) for word in ("acl-roles", "tenants", "tokens", "users")},
    "boot-credentials": ("openstack/boot-credentials", {}),
    "classes": ("puppet/classes", {}),
    "clouds": ("openstack/clouds", {}),
    "clusters": ("consul/clusters", {}),
    "compute-hosts": ("openstack/hypervisors", {"host": "name"}),
    "enc": ("hosts", {"certname": "name"}),
    "external-nodes": ("external-nodes", {}),
    "key-folders": ("keys", {"id": "folder_id"}),
    "keys": ("keys", {}),
    "name": ("acl-roles", {}),  # a policy has the same name
    "policy": ("policies", {}),
    "role": ("acl-roles", {}),
    "secrets": ("environments/prod/secrets", {}),
    "services": ("services", {"pk": "key"}),
    "sessions": ("sessions", {}),
    "test-boots": ("openstack/test-boots", {}),
    "token": ("tokens", {}),
    "unreadable-reports": ("puppet/unreadable-reports", {}),
    "verdicts": ("openstack/clouds", {}),
}
FIXED = {"manual": "secrets.md", "strays": "00000000-0000-0000-0000-000000000007"}
NEVER_SERVED = {"/password/set/"}  # only a mailed link opens it
# One row stands for these: their lists, or the mail, hold all that the other rows would show.
ONE_IS_ENOUGH = {"agents", "audit", "check-changes", "deliveries", "join-tokens", "name", "policies", "policy"}
ONE_IS_ENOUGH |= {"token", "tokens", "users"}


class Markers:
    def __init__(self):
        self._planted = {}
        self.searched, self.sightings = set(), defaultdict(set)

    def __call__(self, name, value=None):
        """The marker of that name. Give `value` for one that the server made."""
        return self._planted.setdefault(name, value or hashlib.sha256(name.encode()).hexdigest()[:24])

    def search(self, place, content):
        """Either half counts, so that a cut one is found too."""
        content = content if isinstance(content, bytes) else content.encode()
        self.searched.add(place)
        for name, value in self._planted.items():
            whole = value.encode()
            if any(form in content for form in (whole[:12], whole[-12:], base64.b64encode(whole)[:16])):
                self.sightings[name].add(place)

    def search_files(self, place, paths):
        for path in paths:
            if path.is_file():
                self.search(f"{place} {path.name}", path.read_bytes())


def logged_in(server, username, password):
    browser = client(server.url)
    browser.get("/login/")
    form = {"username": username, "password": password, "csrfmiddlewaretoken": browser.cookies["trimtab_csrf"]}
    assert browser.post("/login/", data=form).status_code == 302
    browser.headers["X-CSRFToken"] = browser.cookies["trimtab_csrf"]
    return browser


class Crawl:
    """Calls the routes of the URL table. One with an argument that it cannot fill in is a failure."""

    def __init__(self, server, markers, callers):
        self._server, self._markers, self._callers = server, markers, callers
        self._rows = {word: server.rows(route, page_size=1000) for word, (route, _) in ROWS.items()}
        self._served = set()
        for word in ("tenants", "users"):  # only the console knows these by number
            page = callers["admin"][0].get(f"/{word}/").text
            for row in self._rows[word]:
                row["id"] = re.findall(rf'"/{word}/(\d+)/"', page)[-1]

    def read_everything(self):
        """Returns the routes that showed nobody anything."""
        reads = [template for method, template in CALLS if method == "GET"]
        for template in reads:
            for role in self._callers:
                for path in self._paths(template):
                    if self._read(role, template, path).status_code in (302, 401, 403) and role != "deployer":
                        break  # a role is refused the whole route
        for read in consul_reads._ROUTES:
            rows = self._rows["hosts" if "node" in read else "services"] if read.endswith("/") else [{"name": ""}]
            for name in {"any"} if "state" in read else {row["name"] for row in rows}:
                self._call("admin", "GET", f"/v1/{read}", f"/v1/{read}{name}").raise_for_status()
        self._read_admin_site()
        full = "/healthz/full"  # it fails while a crowded machine holds up a job
        until(lambda: self._read("admin", full, full).is_success, "the server to be healthy")
        return sorted(set(reads) - self._served - NEVER_SERVED)

    def write_everything(self):
        """With an empty body, for what a refusal or an answer repeats. It leaves the site in ruins."""
        for word in ("token", "tokens", "users"):  # or it would lock itself out
            self._rows[word] = [row for row in self._rows[word] if row["role"] != "admin"][-1:]
        writes = [call for call in CALLS if call[0] in METHODS[1:]]
        for method, template in sorted(writes, key=lambda call: (call[1] == "/logout/", call[0] == "DELETE")):
            paths = sorted(self._paths(template), key=lambda path: "/prod/" not in path)
            assert paths, f"Give {template} a row."
            self._call("admin", method, template, paths[0], json={})

    def _paths(self, template):
        paths = [""]
        parts = template.split("/")[1:]
        for before, part in zip(["", *parts], parts, strict=False):
            values = self._values(before, part[1:-1], template) if part.startswith("{") else [part]
            paths = [f"{path}/{value}" for path in paths for value in values]
        return paths

    def _values(self, word, argument, template):
        if word in FIXED:
            return [FIXED[word]]
        assert word in ROWS, f"Say in {__name__}.ROWS which rows the route {template} is to be searched with."
        field = ROWS[word][1].get(argument, "id" if argument == "pk" else argument)
        return [row[field] for row in self._rows[word][: 1 if word in ONE_IS_ENOUGH else None]]

    def _read(self, role, template, path):
        response = self._call(role, "GET", template, path)
        if '"next":"http' in response.text:
            self._call(role, "GET", template, f"{path}?page_size=1000")
        if response.is_success:
            self._served.add(template)
            if "export=csv" in response.text and not path.startswith("/manual/"):
                self._call(role, "GET", template, f"{path}?export=csv")
        return response

    def _read_admin_site(self):
        """Its other routes change things, which it refuses, or list changes that it never makes."""
        for path in (each for each in ADMIN_SITE if re.fullmatch(r"/admin/\w+/\w+/", each)):
            listing = self._call("admin", "GET", path, path).raise_for_status()
            for link in re.findall(rf'href="({path}[^"]+/change/)"', listing.text)[:1]:
                self._call("admin", "GET", path, link).raise_for_status()

    def _call(self, role, method, template, path, **options) -> httpx.Response:
        browser, token = self._callers[role]
        by_token = path.startswith(("/api/v1/", "/v1/", "/metrics")) and token
        headers = {"Authorization": f"Bearer {token}"} if by_token else {}
        response = (self._server.http if by_token else browser).request(method, path, headers=headers, **options)
        self._markers.search(f"{role} {method} {template}", f"{response.headers.multi_items()} {response.text}")
        return response
