"""Each write in the URL table leaves an audit entry. test_versions.py checks the entries of edits, field by field."""

import base64
import io
import re
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.test import Client
from django.utils import timezone

from apps.access.login import passwords
from apps.access.models import Tenant, Token, User
from apps.agents.models import Host
from apps.core.actor import NOBODY, SYSTEM
from apps.core.models import AuditEntry, Restore
from apps.core.timeline.deeds import ON_A_HOST
from apps.environments.models import Rollout, Setup
from apps.hypervisors.models import Hypervisor
from apps.kv.models import Key
from apps.maintenance.actions import begin_usual
from tests.support.cloud import StandIn
from tests.support.edits import API_EDITS, CREATE_FORMS, EDIT_FORMS, LATER, MARKER, VIEWS
from tests.support.route_rules import BODIES
from tests.support.specimens import SPARE_ENVIRONMENT, keys_for, specimens_in, undone
from tests.support.url_table import CALLS, METHODS, starred

NOT_CHANGES = {
    "PUT /v1/acl/bootstrap",  # it is always refused
    *("POST /login/", "POST /logout/", "POST /api/v1/instances/dry-run/", "POST /api/v1/environments/*/plan/"),
    *("POST /api/v1/puppet/reports", "POST /api/v1/puppet/reports/"),  # observations, which are kept as runs
    *("PUT /login/", "PUT /password/", "PUT /password/reset/", "PUT /password/set/"),  # Django's alias of POST
}
WRITES = [
    (method, path)
    for method, path in CALLS
    if method != "GET"
    and f"{method} {starred(path)}" not in NOT_CHANGES
    and (method, path) not in API_EDITS
    and path not in (*CREATE_FORMS, *EDIT_FORMS)
]
NEW_PASSWORD = {"password": f"new-{MARKER}", "again": f"new-{MARKER}"}


@pytest.fixture
def specimens(monkeypatch, settings, tmp_path):
    return specimens_in(tmp_path, monkeypatch, settings)


def bodies():
    """Those with which a call succeeds, where an empty one does not."""
    disk = io.BytesIO(bytes(1024))
    return BODIES | {
        "POST /api/v1/tenants/": {"name": "new"},
        "POST /api/v1/users/": {"username": "new", "password": MARKER},
        "POST /api/v1/policies/": {"name": "new"},
        "POST /api/v1/environments/": {"name": "new", "variables": {"key": MARKER}},
        "POST /api/v1/environments/*/promote/": {"revision": Rollout.objects.last().revision_id},
        "POST /api/v1/environments/*/revisions/": {"files": {"site.yaml": base64.b64encode(b"groups: []").decode()}},
        "POST /api/v1/images/": {"name": "new", "format": "raw", "file": disk},
        "POST /api/v1/consul/test/": {"url": "http://consul.invalid", "token": MARKER},
        "POST /api/v1/puppet/classes/": {"environment": SPARE_ENVIRONMENT, "parameters": {"key": MARKER}},
        "POST /api/v1/puppet/enc/*/cache-uses/": {"answered_at": LATER, "uses": 1, "was_current": True},
        "POST /api/v1/acl-roles/": {"name": "new"},
        **{f"PUT /v1/acl/{kind}/*": {"Name": "new"} for kind in ("policy", "policy/name", "role", "role/name")},
        "POST /rollouts/*/promote/": {"environment": SPARE_ENVIRONMENT},
        "POST /hosts/*/maintenance/": {"reason": "new disks", "until": timezone.now() + timedelta(hours=1)},
        "POST /instances/new/": {"name": "new", "image": "debian", "vcpus": 1, "memory_mb": 512, "key": "new"},
        "POST /environments/*/secret/": {"key": "NEW", "value": MARKER},
        "POST /api/v1/tokens/*/hand-over/": {"to": "admin"},
        "POST /api/v1/join-tokens/*/hand-over/": {"to": "admin"},
        "POST /keys/new/": {"name": "new", "value": MARKER, "flags": 0, "index": 0},
        "POST /keys/*/edit/": {"value": MARKER, "flags": 0, "index": Key.objects.get(name="app/port").modify_index},
        "POST /password/": {"present": MARKER, **NEW_PASSWORD},
        "POST /password/set/": NEW_PASSWORD,
        "POST /password/reset/": {"email": "admin@example.org"},
    }


def prepare(call, admin):
    """Brings about the state in which the call has something to do. Returns another path for it, if it needs one."""
    match call:
        case "DELETE /api/v1/tenants/*/":
            return f"/api/v1/tenants/{Tenant.objects.create(name='empty')}/"
        case "DELETE /api/v1/environments/*/":
            return f"/api/v1/environments/{SPARE_ENVIRONMENT}/"
        case "DELETE /api/v1/hypervisors/*/":
            return f"/api/v1/hypervisors/{StandIn('empty').name}/"
        case "POST /password/set/":
            return passwords.make_link(admin, actor=SYSTEM)
        case "Unpause /environments/" | "DELETE /api/v1/environments/*/pause/":
            Setup.objects.update(paused="Paused.")
        case "POST /api/v1/rollouts/*/resume/":
            Rollout.objects.filter(pk=Rollout.objects.first().pk).update(state=Rollout.State.HALTED)
        case "DELETE /api/v1/hypervisors/*/maintenance/" | "Uncordon /hypervisors/":
            Hypervisor.objects.update(cordon="Set by admin.")
        case _ if re.fullmatch("End-maintenance .*|DELETE .*/maintenance/", call):
            for host in Host.objects.in_service():
                begin_usual(host, actor=SYSTEM)
        case "POST /api/v1/restores/approve-zombies/" | "POST /api/v1/restores/resume/":
            Restore.objects.create(backup_taken_at=timezone.now(), index=1)
    return None


def test_every_write_leaves_an_entry_that_names_its_actor_and_holds_no_secret(api, specimens):
    admin = User(username="admin", role="admin", email="admin@example.org")
    admin.set_password(MARKER)
    admin.save()
    token, good, wrong = Token.objects.get(role="admin").actor.name, bodies(), []
    for method, template in WRITES:
        call, console = f"{method} {starred(template)}", Client()
        with undone():
            console.force_login(admin)
            path = prepare(call, admin) or template.format(**keys_for(template, specimens))
            last, body = AuditEntry.objects.first().pk, good.get(call, {})
            actor = NOBODY.name if path == "/password/reset/" else admin.username
            if method not in METHODS:
                rows = VIEWS[template](request=SimpleNamespace(user=admin)).rows()
                body = {"action": method.replace("-", " "), "row": list(rows.values_list("pk", flat=True))}
            if path.startswith(("/api/", "/v1/")):
                send, actor = getattr(api, method.lower()), token
                answer = send(path, body, format="multipart" if "file" in body else "json")
            else:
                answer = console.post(path, body)
            entries = AuditEntry.objects.filter(pk__gt=last)
            if not entries.filter(actor=actor) or MARKER in str([each.detail for each in entries]):
                wrong.append(f"{call}: {answer.status_code} {answer.text[:200]}")
            told = entries.exclude(host="").exclude(action__startswith="finding.")
            wrong += [f"{each.action} has no words for a timeline" for each in told.exclude(action__in=ON_A_HOST)]
    assert not wrong, "\n".join(wrong)
