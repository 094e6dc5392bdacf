"""Setting the server's clock neither stalls the judging of services nor makes a finding."""

from datetime import timedelta

import pytest

from apps.findings.models import Finding
from apps.services.models import CatalogCheck
from tests.support.jobs import judge_services
from tests.support.rows import make_agent, make_token, report_in_full, service_report, writing_to

HOUR = 3600


def open_kinds():
    judge_services()
    return sorted(Finding.objects.open().values_list("kind", flat=True))


@pytest.mark.parametrize("step", [-HOUR, HOUR])
def test_a_critical_check_gets_its_patience_and_no_more_through_a_step(clock, step):
    report_in_full(make_agent(), service_report("web", make_token(writing_to("web")), "critical"))

    clock.step(step)
    assert open_kinds() == []

    clock.advance(3)
    assert open_kinds() == ["check.failing", "service.down"]

    clock.step(step)
    assert open_kinds() == ["check.failing", "service.down"]


def test_a_check_that_was_critical_before_the_upgrade_has_had_its_patience():
    report_in_full(make_agent(), service_report("web", make_token(writing_to("web")), "critical"))
    CatalogCheck.objects.update(status_began=None)

    assert open_kinds() == ["check.failing", "service.down"]


def test_a_tokens_expiry_follows_the_clock_either_way(clock):
    token = make_token(writing_to("web"), expires_at=clock.now + timedelta(minutes=30))
    report_in_full(make_agent(), service_report("web", token))
    assert open_kinds() == []

    clock.step(HOUR)
    assert open_kinds() == ["service.unauthorized"]

    clock.step(-HOUR)
    assert open_kinds() == []

    clock.advance(HOUR)
    assert open_kinds() == ["service.unauthorized"]
