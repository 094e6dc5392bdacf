import pytest

from apps.agents import actions, enrolment
from apps.agents.enrolment import TurnedAway
from apps.agents.failure_detector import watch_agents
from apps.agents.models import Agent, Contender, Host, JoinToken
from apps.core.actor import SYSTEM
from apps.findings.models import Finding
from tests.support.rows import join_request, make_agent, say_hello


def turned_away(call, *arguments, **options):
    with pytest.raises(TurnedAway) as raised:
        call(*arguments, **options)
    return raised.value.failure


def test_a_lost_reply_to_a_join_can_be_asked_for_again():
    request = join_request("web-1")

    assert enrolment.enrol(request, "") == enrolment.enrol(request, "")
    assert (JoinToken.objects.get().uses, Host.objects.get().environment.name) == (1, "default")


def test_an_expired_or_revoked_join_token_admits_nobody(clock):
    revoked, expiring = join_request("a"), join_request("b")
    actions.revoke_join_token(JoinToken.objects.last(), actor=SYSTEM)
    assert "is revoked" in turned_away(enrolment.enrol, revoked, "").message

    clock.advance(86401)
    assert "is expired" in turned_away(enrolment.enrol, expiring, "").message
    assert not Host.objects.exists()


def test_a_join_token_can_limit_the_name():
    request = join_request("db-1")
    JoinToken.objects.update(name="web-*")
    assert 'is for the name "web-*"' in turned_away(enrolment.enrol, request, "").message

    request.name = "WEB-1"
    assert enrolment.enrol(request, "").host == "WEB-1"


def test_a_name_in_another_case_is_the_same_name_and_the_conflict_ends_when_the_asking_does(clock):
    make_agent("web-1")
    assert turned_away(enrolment.enrol, join_request("WEB-1"), "").code == "conflict"
    watch_agents()
    assert Finding.objects.open().get().kind == "agent.conflict"

    clock.advance(16)
    watch_agents()
    assert not Finding.objects.open().exists()


def test_a_revoked_host_still_needs_an_approval_to_be_joined():
    actions.revoke_host(make_agent("web-1").host, actor=SYSTEM)

    assert turned_away(enrolment.enrol, join_request("web-1"), "").code == "conflict"


def test_a_restart_in_place_or_after_a_clean_stop_is_let_in_at_once():
    agent = say_hello(make_agent().pk, run=2)
    enrolment.close_session(agent)

    assert say_hello(agent.pk, run=3, place="rebooted").place == "rebooted"


def test_after_a_crash_and_a_reboot_the_agent_waits_out_the_old_one_and_raises_nothing(clock):
    agent = make_agent()
    assert turned_away(say_hello, agent.pk, run=2, place="rebooted").code == "wait"
    watch_agents()

    clock.advance(25)

    assert say_hello(agent.pk, run=2, place="rebooted").run == 2
    assert not Finding.objects.exists()


def test_a_folder_from_another_machine_needs_a_takeover_and_then_locks_the_first_out():
    agent = make_agent()
    enrolment.close_session(agent)
    moved = {"run": 2, "machine": "other", "place": "other"}
    assert "another machine" in turned_away(say_hello, agent.pk, **moved).message

    actions.approve_takeover(Contender.objects.get(), actor=SYSTEM)

    assert say_hello(agent.pk, **moved).machine == "other"
    assert turned_away(say_hello, agent.pk, run=9).code == "revoked"
    assert turned_away(say_hello, agent.pk, run=9, place="rebooted").code == "conflict"


def test_an_old_copy_of_the_folder_cannot_roll_the_host_back():
    agent = say_hello(make_agent().pk, run=5)
    enrolment.close_session(agent)

    assert turned_away(say_hello, agent.pk, run=3, place="copy").code == "wait"
    assert "older than" in turned_away(say_hello, agent.pk, run=3, place="copy").message
    assert Agent.objects.get().run == 5
