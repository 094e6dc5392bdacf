"""A new value for each field that a person can edit, and the editable routes of the URL table to try them on."""

import json
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

import certifi
import msgspec
from django import forms

from apps.core.pages.editing import EditPage
from apps.environments.api.secrets import SecretValueSerializer
from apps.hypervisors.models import SchedulerSettings
from tests.support.specimens import SHARED, SPARE_ENVIRONMENT, TENANT
from tests.support.url_table import CALLS, EVERY_ROUTE

MARKER = "s3cret-marker"
LATER, LATEST = "2099-01-01T00:00:00Z", "2100-01-01T00:00:00Z"


@dataclass(frozen=True)
class To:
    value: object
    along: dict = field(default_factory=dict)  # what must change with it
    field: str = ""  # the API's name for it, where a form has another
    logged: object = None  # all that the audit log may say of a secret


FIXED = To("renamed")  # can be given only to a new row


def edits():
    """By the word that names the kind in its URLs."""
    scheduler = msgspec.to_builtins(SchedulerSettings.current())
    certificate = re.search("-+BEGIN.*?END CERTIFICATE-+", certifi.contents(), re.DOTALL)[0]
    quotas = ("max_instances", "max_vcpus", "max_memory_mb", "max_disk_gb", "max_image_gb")
    member = To(TENANT, {"role": "tenant"})
    again = {"token": MARKER}  # a new address needs the token again
    grants = {
        "policies": ["global-management"],
        "service_identities": ["db"],
        "node_identities": ["db-1:dc1"],
        "templated_policies": ["builtin/dns"],
    }
    table = {
        "tenants": {"name": FIXED, "description": "new", "networks": ["x"], "bridges": ["x"]}
        | dict.fromkeys(quotas, 77),
        "users": {
            "username": "renamed",
            "email": "new@example.org",
            "role": "operator",
            "is_active": False,
            "tenant": member,
            "source": "proxy",
            "password": To(MARKER, logged="set"),
        },
        "policies": {"name": "renamed", "description": "new", "rules": 'acl = "read"', "datacenters": ["dc1"]},
        "acl-roles": {"name": "renamed", "description": "new", **grants},
        "tokens": {
            "description": "new",
            "role": "viewer",
            "tenant": member,
            **grants,
            "acl_roles": [SHARED],
            "deploys": [SPARE_ENVIRONMENT],
            "plans": [SPARE_ENVIRONMENT],
            "expires_at": LATER,
            "puppet": To("enc", {"policies": []}),
            "weighs": To("west", {"policies": []}),
        },
        "hosts": {
            "environment": SPARE_ENVIRONMENT,
            "labels": {"rack": "7"},
            "aliases": ["other.example.org"],
            "pin": To(SPARE_ENVIRONMENT, field="environment"),
        },
        "environments": {
            "name": FIXED,
            "description": "new",
            "open_to_claims": True,
            "noop": True,
            "on_drift": "correct",
            "run_seconds": 77,
            "soak_seconds": 77,
            "readable_services": ["shared/db"],
            "variables": To({"key": MARKER}, logged={"added": ["key"]}),
        },
        "keys": {
            "name": FIXED,
            "flags": 77,
            "value": To(MARKER, logged="set"),
            "value_base64": To("AAAA", field="value", logged="set"),
        },
        "secrets": {"value": To(MARKER, logged="set")},
        "rules": {
            "position": 77,
            "environment": SPARE_ENVIRONMENT,
            "name": "db-*",
            "description": "new",
            "labels": {"rack": "7"},
            "facts": To({"os": "debian"}, {"environment": SPARE_ENVIRONMENT}),
        },
        "silences": {
            "host": "another",
            "labels": {"rack": "7"},
            "environment": SPARE_ENVIRONMENT,
            "reason": "new",
            "kind": "agent.silent",
            "starts_at": To(LATER, {"ends_at": LATEST}),
            "ends_at": LATER,
        },
        "findings": {"until": To(LATER, field="muted_until")},
        "alert-routes": {
            "name": "renamed",
            "recipients": ["new@example.org"],
            "environments": [SPARE_ENVIRONMENT],
            "kinds": ["agent.silent"],
            "labels": {"tier": "new"},
            "services": ["new"],
            "webhook_format": "slack",
            "routing_key": To(MARKER, {"webhook_format": "pagerduty"}, logged="set"),
            "severity": "critical",
            "repeat_seconds": 77,
            "ceiling": 77,
            "enabled": False,
            "webhook_url": To(f"https://hooks.invalid/{MARKER}", logged="set"),
            "webhook_secret": To("whsec_" + "A" * 44, logged="set"),
            "renew_secret": To(True, field="webhook_secret", logged="set"),
            "remove_webhook": To(True, field="webhook_url", logged="removed"),
        },
        "boot-credentials": {
            "cloud": FIXED,
            "application_credential_id": "new",
            "application_credential_secret": To(MARKER, logged="set"),
            "image": "00000000-0000-0000-0000-000000000009",
            "flavor": "new",
        },
        "clouds": {
            "name": FIXED,
            "auth_url": To("http://new.invalid:5000/v3", {"application_credential_secret": MARKER}),
            "application_credential_id": "new",
            "application_credential_secret": To(MARKER, logged="set"),
            "region": "new",
            "interface": "internal",
            "ca_certificate": To(certificate, {"application_credential_secret": MARKER}),
        },
        "clusters": {
            "name": "renamed",
            "token": To(MARKER, logged="set"),
            "url": To("http://new.invalid:8500", again),
            "agent_urls": To(["http://agent.invalid:8500"], again),
            "agent_port": To(77, again),
            "ca_certificate": To(certificate, again),
            "tls_server_name": To("new.invalid", again),
        },
        "classes": {
            "environment": SPARE_ENVIRONMENT,
            "host": To("web-9", {"environment": None}),
            "classes": To({"ntp": {"key": MARKER}}, logged={"changed": ["ntp"]}),
            "parameters": To({"key": MARKER}, logged={"added": ["key"]}),
        },
        "scheduler-settings": {name: _near(value) for name, value in scheduler.items()},
    }
    return {
        kind: {name: each if isinstance(each, To) else To(each) for name, each in fields.items()}
        for kind, fields in table.items()
    }


def _near(value):
    if isinstance(value, str):  # the strategy
        return "pack"
    return value + 1 if isinstance(value, int) else value + 0.01


def kind_of(template):
    """The word before the last argument or, with none, the last word."""
    words = template.strip("/").split("/")
    places = [place for place, word in enumerate(words) if word.startswith("{")]
    return words[places[-1] - 1 if places else -1]


VIEWS = {path: getattr(view, "cls", None) or getattr(view, "view_class", None) for path, view in EVERY_ROUTE}
# Consul's own API, under /v1/, has no If-Match.
API_EDITS = [(method, path) for method, path in CALLS if method in ("PATCH", "PUT") and path.startswith("/api/")]
_POSTED = [path for method, path in CALLS if method == "POST" and not path.startswith(("/api/", "/v1/"))]
_FORMS = [path for path in _POSTED if VIEWS[path] and issubclass(VIEWS[path], EditPage)]
CREATE_FORMS = [path for path in _FORMS if "new" in path]
EDIT_FORMS = [path for path in _FORMS if path not in CREATE_FORMS]
OTHER_FORMS = [path for path in _POSTED if path not in _FORMS]


def writable_fields(template):
    if kind_of(template) == "scheduler-settings":
        return list(msgspec.to_builtins(SchedulerSettings.current()))
    reader = SecretValueSerializer if kind_of(template) == "secrets" else VIEWS[template].serializer_class
    return [name for name, each in reader().fields.items() if not each.read_only]


class Tab(HTMLParser):
    """A page in a browser. `data` is what its form would send, read from the HTML."""

    def __init__(self, client, path, response=None):
        super().__init__()
        self.client, self.path, self.response = client, path, response or client.get(path)
        self.data, self.buttons = {}, []
        self._open = self._option = None
        self.feed(self.response.text.partition("<main")[2])

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        name = attrs.get("name")
        if tag == "button" and attrs.get("type", "submit") == "submit":
            self.buttons.append(name)
        elif tag == "option" and self._open:  # a disabled list sends nothing
            self._option = attrs["value"]
            if "selected" in attrs or not self.data[self._open]:
                self.data[self._open] = [self._option]
        elif tag in ("input", "select", "textarea") and name and "disabled" not in attrs:
            self._open = name if tag != "input" else None
            values = self.data.setdefault(name, [])
            if tag == "input" and (attrs.get("type") != "checkbox" or "checked" in attrs):
                values.append(attrs.get("value", "on" if "checked" in attrs else ""))

    def handle_data(self, data):
        if self._open and self.lasttag == "textarea":
            self.data[self._open] = [data.removeprefix("\n").replace("\n", "\r\n")]

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._open = None

    @property
    def fields(self):
        return self.response.context["form"].fields

    @property
    def inputs(self):
        return {name: values for name, values in self.data.items() if name in self.fields}

    def send(self, **typed):
        """Values are given as the API takes them. Returns the page that answers."""
        data = self.data | {name: _typed(self.fields.get(name), value) for name, value in typed.items()}
        return Tab(self.client, self.path, self.client.post(self.path, data))

    @property
    def status(self):
        return self.response.status_code


def post_form(client, path, data):
    """Just these fields, from a form that was opened this moment."""
    return client.post(path, {"version": Tab(client, path).data["version"], **data}, format="multipart")


def _typed(field, value):
    if isinstance(value, bool):
        return ["on"] if value else []
    if isinstance(field, forms.ChoiceField):
        keys = {str(label): str(key) for key, label in field.choices}
        return [keys.get(each, each or "") for each in (value if isinstance(value, list) else [value])]
    shown = field.prepare_value(value) if field else value
    return json.dumps(shown) if isinstance(shown, dict) else shown
