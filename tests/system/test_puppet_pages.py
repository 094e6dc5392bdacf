"""The pages of a Puppet site, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support.puppet_reports import basic, clear_site, report, with_diff, with_log
from tests.support.waiting import until
from tests.system.test_browser import MARKUP, faults_of, keep_picture, page  # noqa: F401

pytestmark = pytest.mark.xdist_group("browser")


@pytest.fixture(autouse=True)
def _cleared(server):
    yield
    clear_site(server)


def test_the_pages_fill_with_no_reload_and_show_markup_as_text(page, server):  # noqa: F811
    page.goto("/puppet/")
    expect(page.get_by_text("reports = store, http")).to_be_visible()
    keep_picture(page, "desk/puppet-empty")
    bodies = [
        report("compile_failure_cached_catalog", host="db01.example.test"),
        with_log(with_diff(report("mixed", host="app01.example.test")), MARKUP, "warning"),
        report("failed_with_skipped", host="web02.example.test").replace("title: migrate", f"title: '{MARKUP}'"),
        report("noop_pending", host="web03.example.test"),
        "host: web04.example.test\n",
    ]

    for body in bodies:
        server.http.post("/api/v1/puppet/reports", content=body, headers=basic(server.admin_secret)).raise_for_status()

    expect(page.get_by_text("1 report could not be read")).to_be_visible()
    page.get_by_role("link", name="1 Pending corrective").click()
    expect(page.get_by_role("row")).to_have_count(2)
    paths = [f"/runs/{node['last_run']}/" for node in server.rows("puppet/nodes")]
    paths += ["/puppet/", "/hosts/web02.example.test/", "/puppet/unreadable-reports/"]
    assert [fault for path in paths for fault in faults_of(page, path)] == []
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Tick every row on this page").check()
    page.get_by_role("button", name="Dismiss").click()
    expect(page.get_by_text("Dismiss: done for 1.")).to_be_visible()
    until(lambda: not server.findings(kind="source.unobserved"))
