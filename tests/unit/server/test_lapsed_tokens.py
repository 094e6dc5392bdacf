"""A token that has lost its right may report health, repeat a registration and remove it. The server decides."""

import re
from datetime import timedelta
from importlib import import_module
from itertools import count

import pytest
from django.apps import apps
from msgspec.structs import replace

from apps.access.actions import delete_token, save_token
from apps.core.actor import SYSTEM
from apps.findings.models import Finding
from apps.services.actions import approve
from apps.services.grants import grant
from apps.services.models import Ruling, Service
from apps.services.observations import approve_button
from apps.services.reconcile import reconcile_host
from apps.services.slices import load_slice
from tests.support.rows import make_agent, make_token, service_report, take_in, writing_to
from trimtab_agent.services.registry import Application, Registry
from trimtab_agent.shared import services as shared
from trimtab_agent.shared import wire
from trimtab_agent.shared.catalog import service_topic
from trimtab_agent.shared.credentials import proof_of
from trimtab_agent.shared.definitions import CheckDefinition, Registration

HOME, ELSEWHERE, FILE = "192.0.2.1", "192.0.2.66", "/etc/services.d/web.json"


@pytest.fixture
def agent():
    return make_agent()


@pytest.fixture
def send(agent):
    numbers = count(1)
    return lambda **fields: take_in(agent, wire.Sync(next(numbers), **fields))


@pytest.fixture
def token(clock):
    return make_token(writing_to("web"), expires_at=clock.now + timedelta(hours=1))


@pytest.fixture(params=["deleted", "expired", "narrowed", "deleted and approved", "narrowed and approved"])
def lapse(request, token, clock):
    def happen():
        if "deleted" in request.param:
            delete_token(token, actor=SYSTEM)
        elif "narrowed" in request.param:
            save_token(token, actor=SYSTEM, policies=[])
        else:
            clock.advance(3601)
        if "approved" in request.param:
            approve(Service.objects.get(), actor=SYSTEM)

    return happen


def web(token, status="passing", file="", address=HOME, **fields):
    return service_report("web", token, status, file=file, address=address, **fields)


def listed():
    instances = load_slice(service_topic("web")).services
    return [(each.service.address, *(check.check.status for check in each.checks)) for each in instances]


def test_it_can_repeat_its_registration_but_not_change_it(send, token, lapse):
    send(full=True, admissions=(wire.Admission(web(token)),))
    lapse()
    (check,) = web(token).checks
    changes = [
        *(web(token, **change) for change in ({"address": ELSEWHERE}, {"port": 9}, {"tags": ("primary",)})),
        *(web(token, **change) for change in ({"meta": {"a": "b"}}, {"weights": (99, 1)}, {"status": None})),
        replace(web(token), checks=(replace(check, type="http"),)),
        replace(web(token), checks=(check, replace(check, id="second"))),
    ]

    for change in changes:
        assert "web" in send(admissions=(wire.Admission(change),)).refusals, change
    assert send(admissions=(wire.Admission(web(token)),)).refusals == {}
    assert listed() == [(HOME, "passing")]


def test_it_cannot_change_the_part_of_a_check_that_stays_on_the_host(send, token):
    def application(path):
        check = CheckDefinition("up", "up", "http", "web", target=f"http://127.0.0.1/{path}")
        return Application(Registration(shared.Service("web", "web"), (check,)), proof_of(token.secret))

    registry = Registry()
    send(full=True, admissions=(registry.admission(application("up")),))
    registry.admit(application("up"))
    delete_token(token, actor=SYSTEM)

    assert not send(admissions=(registry.admission(application("up")),)).refusals
    assert send(admissions=(registry.admission(application("other")),)).refusals


@pytest.mark.parametrize(("file", "full"), [(FILE, False), (FILE, True), ("", True)])
def test_a_reported_change_is_not_listed_while_health_and_removal_are(send, token, lapse, file, full):
    send(full=True, services=(web(token, file=file),))
    lapse()

    for status in ("passing", "critical"):
        send(full=full, services=(web(token, status, file, ELSEWHERE),))
        assert listed() == [(HOME, status)]
    finding = Finding.objects.open().get(kind="service.unauthorized")
    assert "has changed, but stays listed as it was" in finding.cause
    assert HOME in str(finding.evidence)
    assert ELSEWHERE in str(finding.evidence)

    send(removed=("web",))
    assert listed() == []


def test_removing_it_first_or_taking_another_id_or_no_token_gains_nothing(send, token, lapse):
    send(full=True, services=(web(token, file=FILE),))
    lapse()

    send(services=(web(None, file=FILE, address=ELSEWHERE), web(token, file=FILE, address=ELSEWHERE, id="web-2")))
    assert listed() == [(HOME, "passing")]
    send(full=True)
    send(services=(web(token, file=FILE, address=ELSEWHERE),))
    assert listed() == []


@pytest.mark.parametrize("cure", ["approve", "a good token", "the right again", "its environment", "undo"])
def test_a_change_that_waits_is_listed_once_something_allows_it(send, agent, token, cure):
    policies = list(token.policies.all())
    send(full=True, services=(web(token, file=FILE),))
    save_token(token, actor=SYSTEM, policies=[])
    send(services=(web(token, file=FILE, address=ELSEWHERE),))

    {
        "approve": lambda: approve(Service.objects.get(), actor=SYSTEM),
        "a good token": lambda: send(services=(web(make_token(writing_to("web")), file=FILE, address=ELSEWHERE),)),
        "the right again": lambda: save_token(token, actor=SYSTEM, policies=policies),
        "its environment": lambda: grant(agent.host_id, ["web"]),
        "undo": lambda: send(services=(web(token, file=FILE),)),
    }[cure]()
    reconcile_host(agent.host_id)

    assert listed() == [(HOME if cure == "undo" else ELSEWHERE, "passing")]
    assert "has changed" not in Service.objects.get().reason


def test_the_approve_button_lists_only_the_change_that_it_was_drawn_for(send, token, lapse, api):
    send(full=True, services=(web(token, file=FILE),))
    lapse()
    drawn_before = approve_button(Service.objects.get()).url
    send(services=(web(token, file=FILE, address=ELSEWHERE),))

    assert (api.post(drawn_before).status_code, listed()) == (409, [(HOME, "passing")])
    api.post(approve_button(Service.objects.get()).url)
    assert listed() == [(ELSEWHERE, "passing")]


@pytest.mark.parametrize("changed", ["web", "web-3"])
def test_bulk_approve_lists_only_the_definitions_that_its_question_gave(send, token, console, changed):
    send(full=True, services=(web(token, file=FILE), web(token, file=FILE, id="web-2")))
    delete_token(token, actor=SYSTEM)
    ticked = {"action": "Approve", "row": Service.objects.get(service_id="web").pk}
    question = console.post("/services/", ticked | {"ask": "1"}).json()
    send(services=(web(token, file=FILE, address=ELSEWHERE, id=changed),))

    refused = console.post("/services/", ticked | {"seen": question["seen"]})

    assert (refused.status_code, listed()) == (409, [(HOME, "passing")] * 2)
    assert (HOME in str(question["stakes"]), ELSEWHERE in refused.text) == (True, True)
    assert re.search('value="Approve"[^>]*hx-confirm', console.get("/services/").text), "or the console never asks"


def test_approving_one_instance_does_not_list_the_change_of_another(send, token):
    send(full=True, services=(web(token, file=FILE), web(token, file=FILE, id="web-2")))
    delete_token(token, actor=SYSTEM)
    send(services=(web(token, file=FILE, address=ELSEWHERE, id="web-2"),))

    approve(Service.objects.get(service_id="web"), actor=SYSTEM)
    assert listed() == [(HOME, "passing")] * 2
    approve(Service.objects.get(service_id="web-2"), actor=SYSTEM)
    assert (sorted(listed()), Finding.objects.open().count()) == ([(HOME, "passing"), (ELSEWHERE, "passing")], 0)


def test_a_file_that_was_approved_with_no_token_may_change(send):
    send(full=True, services=(web(None, file=FILE),))
    approve(Service.objects.get(), actor=SYSTEM)

    send(services=(web(None, file=FILE, address=ELSEWHERE),))

    assert listed() == [(ELSEWHERE, "passing")]


@pytest.mark.parametrize("has_token", [True, False])
def test_an_upgrade_gives_an_approval_what_its_host_has(send, token, has_token):
    send(full=True, services=(web(token if has_token else None, file=FILE, meta={"b": "é", "a": ""}),))
    fresh = approve(Service.objects.get(), actor=SYSTEM)
    Ruling.objects.update(definitions=[], tokenless_files=False)

    import_module("apps.services.migrations.0004_approve_what_is_listed").fill_in(apps, None)

    assert Ruling.objects.values_list("definitions", "tokenless_files").get() == (fresh.definitions, not has_token)
