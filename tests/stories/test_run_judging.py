import pytest

from apps.agents.actions import save_host
from apps.agents.models import Environment
from apps.core.actor import SYSTEM
from apps.environments import tasks
from apps.environments.revisions import diffs
from apps.findings.models import Finding
from tests.support.sites import event


@pytest.fixture
def host(site):
    site.push("good")
    return site.add()[0]


def causes():
    return [finding.cause for finding in Finding.objects.open()]


def test_a_run_from_the_cache_does_not_mend_a_catalog_that_fails_to_compile(host):
    host.report(error="files/motd:1: no such fact")
    host.report(cached_since=1.0)

    assert causes() == ["The last run on host-00 failed: files/motd:1: no such fact."]


@pytest.mark.parametrize(("seconds_apart", "findings"), [(0, 0), (600, 1)])
def test_cached_runs_are_a_finding_unless_they_arrive_as_a_backlog(site, host, seconds_apart, findings):
    for _ in range(3):
        site.clock.advance(seconds_apart)
        host.report(cached_since=1.0)
    assert ["got no catalog" in cause for cause in causes()] == [True] * findings

    host.run()
    assert causes() == []


def test_a_move_to_an_environment_with_no_revision_ends_a_failure(site, host):
    host.report([event("failed")])
    save_host(host.host, actor=SYSTEM, pin=Environment.objects.create(name="empty"))
    site.tend()

    assert Finding.objects.get().resolution == "It moved to empty, which has no revision."


def test_long_paths_that_drift_have_short_subjects_of_their_own(host):
    for _ in range(3):
        host.report([event(change="corrective", path=f"/{'x' * 3900}/{name}") for name in "ab"])

    assert [len(finding.subject) < 300 for finding in Finding.objects.open()] == [True, True]


def test_old_runs_expire_but_for_the_last_of_a_host(site, host):
    host.report([event(change="corrective")])
    host.report([event("failed")])
    site.clock.advance(29 * 86400)
    tasks.expire_runs()
    assert host.host.runs.count() == 3

    site.clock.advance(2 * 86400)
    tasks.expire_runs()
    assert host.host.runs.get().state == "failed"


def test_a_secret_that_has_outlived_its_resource_stays_out_of_diffs(site):
    key = {"files/key": b"hunter2\n"}
    site.push(key | {"site.yaml": b"resources: [{type: file, path: /etc/key, source: key, sensitive: true}]"})
    unused = site.push(key | {"site.yaml": b"resources: [{type: file, path: /etc/key, ensure: absent}]"})

    assert diffs.between(unused.revision, site.push("new").revision)[1].note == "It is sensitive."


@pytest.mark.parametrize(
    "manifests",
    [
        (
            "variables: {pw: SEKRET}\nresources: [{type: file, path: /a, template: t, sensitive: true}]",
            "variables: {pw: SEKRET}\nresources: [{type: file, path: /a, ensure: absent}]",
            "variables: {pw: SEKRET2}\nresources: []",
            "resources: [{type: file, path: /b, content: SEKRET}]",
        ),
        (
            "resources: [{type: file, path: /early, content: SEKRET}]",
            "resources: [{type: file, path: /a, content: SEKRET, sensitive: true}]",
            "resources: [{type: file, path: /a, content: SEKRET}]",
            "resources: [{type: file, path: /moved, content: 'SEKRET'}]",
        ),
    ],
)
def test_a_value_that_was_ever_sensitive_is_in_no_diff(site, manifests):
    pushed = [site.push({"site.yaml": each.encode(), "files/t": b"{{ vars.pw }}"}).revision for each in manifests]
    shown = str([diffs.between(old, new) for old in (None, *pushed) for new in pushed])

    assert ("path: /a" in shown, "SEKRET" in shown) == (True, False)


def test_a_diff_names_changed_variables_and_hides_a_resource_that_either_side_hides(site):
    manifest = b"variables: {a: %s, b: same}\nresources: [{type: file, path: /a, content: %s}]"
    old = site.push({"site.yaml": manifest % (b"1", b"SEKRET, sensitive: true")})
    new = site.push({"site.yaml": manifest % (b"true", b"SEKRET and more")})
    (diff,) = diffs.between(old.revision, new.revision)

    assert ("SEKRET" in diff.diff, diff.note) == (False, "Variables with a new value: a.")
