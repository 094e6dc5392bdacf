"""The console in Chromium. Set TRIMTAB_TEST_SCREENSHOTS to a folder to keep a picture of every page."""

import base64
import os
import re
import signal
from pathlib import Path

import pytest
from django.urls import resolve
from playwright.sync_api import expect

from tests.support.accessibility import OF_APPEARANCE, serious_violations
from tests.support.addresses import page_views
from tests.support.compute import add_hypervisor, launch, reach, upload
from tests.support.key_rows import LOCKING
from tests.support.openstack_boots import BootableCloud
from tests.support.smtp import body
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.xdist_group("browser")  # so that only one worker starts Chromium
expect.set_options(timeout=PATIENCE * 1000)
MARKUP = '<img src=x onerror="document.title=1">'
HIDES_A_COLUMN = "[...document.querySelectorAll('.scroll:has(.records)')].some((e) => e.scrollWidth > e.clientWidth)"


def log_in(page, password):
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()


@pytest.fixture
def page(browser, server):
    context = browser.new_context(base_url=server.url, viewport={"width": 1280, "height": 800})
    page = context.new_page()
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    page.on("console", lambda message: "Content Security" in message.text and page.faults.append(message.text))
    page.goto("/")
    log_in(page, server.admin_password)
    expect(page).to_have_title("Overview · Trimtab")
    yield page
    context.close()
    assert page.faults == []


def test_a_zombie_appears_with_no_reload_and_the_button_clears_it(page, server, agent, name):
    expect(page.get_by_role("heading", name="Nothing is wrong")).to_be_visible()
    page.evaluate("window.neverReloaded = true")

    agent.write_file(name)
    agent.reload()

    expect(page.get_by_role("link", name=f"Zombie service: {name} on {agent.name}")).to_be_in_viewport()
    expect(page.get_by_text("is not in the catalog: it has no token")).to_be_in_viewport()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("heading", name="Nothing is wrong")).to_be_visible()
    assert page.evaluate("window.neverReloaded")
    assert server.passing(name) == [name]


def test_an_alerts_link_leads_through_the_login_to_the_cure_in_two_clicks(page, server, smtp, name, request):
    """One click is the cure's button, and the other answers its question, if it asks one."""
    address = f"{name}@example.org"
    route = server.api("POST", "alert-routes/", {"name": name, "recipients": [address], "environments": [name]})
    request.addfinalizer(lambda: server.api("DELETE", f"alert-routes/{route['id']}/"))
    push(server, name)
    server.api("PATCH", f"environments/{name}/", {"soak_seconds": 0})
    agent = server.agent("--configure", "--allow-plain-http", environment=name)
    broken, _control = (add_hypervisor(server, environment=name) for _ in range(2))
    assert until(lambda: server.rows("runs", host=agent.name), "a first run")[0]["state"] == "unchanged"
    blocker = broken.data / "pool" / "guests"
    blocker.write_text("")
    server.api("POST", f"hypervisors/{broken.name}/probe/")
    push(server, name, failing="step")
    agent.write_file(name)
    agent.reload()
    page.on("dialog", lambda dialog: dialog.accept())

    def follow(title, kind, button, on_the_host=lambda: None):
        mail = until(lambda: [each for each in smtp.mail_for(address) if title in each["Subject"]], title)[0]
        finding = server.finding(kind, environment=name)
        on_the_host()
        page.goto("about:blank")  # or the last page, on losing its session, would reload itself
        page.context.clear_cookies()
        page.goto(re.search(r'href="([^"]*)"[^>]*>Open in Trimtab', body(mail, "html"))[1])
        log_in(page, server.admin_password)
        expect(page).to_have_url(f"/findings/{finding['id']}/#cure")
        cure = page.locator("#cure").get_by_role("button", name=button)
        for part in (page.get_by_role("heading", level=1), page.get_by_text(finding["cause"]).first, cure):
            expect(part).to_be_in_viewport(ratio=1)
        cure.click()
        expect(page.get_by_role("heading", name="It was")).to_be_visible()
        assert server.findings(kind=kind, environment=name) == []

    follow("Zombie service", "service.zombie", "Approve")
    follow("Halted rollout", "rollout.halted", "Roll back")
    follow("Broken hypervisor", "hypervisor.broken", "Probe now", blocker.unlink)

    assert server.passing(name) == [name]
    until(lambda: server.rows("runs", host=agent.name)[0]["state"] != "failed", "a run of the good revision again")
    assert server.api("GET", f"hypervisors/{broken.name}/")["state"] == "healthy"


def push(server, environment, failing=""):
    """A revision that does nothing, or one whose command of that name fails."""
    resource = failing and f"{{type: command, name: '{failing}', run: 'false', creates: /nowhere}}"
    manifest = f"resources: [{resource}]"
    files = {"site.yaml": base64.b64encode(manifest.encode()).decode()}
    return server.api("POST", f"environments/{environment}/revisions/", {"files": files, "message": failing})


def test_the_menu_fits_and_the_keyboard_reaches_a_tab_and_copies_a_command(page):
    page.context.grant_permissions(["clipboard-read"])
    for place in page.get_by_role("navigation", name="Places").get_by_role("link").all():
        expect(place).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 390, "height": 800})

    def tab_to(role, name):
        target = page.get_by_role(role, name=name, exact=True)
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reached {name}")

    tab_to("button", "Menu")
    tab_to("link", "Existing tools")
    page.wait_for_url("/consul/clusters/")
    tab_to("link", "OpenStack")
    page.wait_for_url("/openstack/clouds/")
    tab_to("button", "Copy")

    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == "trimtab-agent check-openstack --cloud NAME"


def test_a_list_keeps_ticks_focus_and_scroll_as_it_refreshes_and_its_filters_in_the_url(page, server, agent, name):
    for number in range(30):
        agent.add(name, ID=f"row-{number:02}")
    page.goto("/services/")
    page.get_by_role("searchbox", name="Filter as you type").press_sequentially("row-")
    expect(page).to_have_url("/services/?q=row-")
    tick = page.get_by_label(f"Tick row-28 on {agent.name}")
    tick.check()
    scrolled = page.evaluate("scrollY")

    agent.add(name, ID="row-30")

    expect(page.get_by_text("31 rows")).to_be_attached()
    expect(tick).to_be_checked()
    expect(tick).to_be_focused()
    assert page.evaluate("scrollY") == scrolled > 0

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Evict").click()
    expect(page.get_by_text("Evict: done for 1.")).to_be_visible()
    assert server.listed(name) == []


def test_evict_and_retire_ask_with_names_and_end_on_a_page_that_exists(page, server, agent, name):
    agent.add(name)
    asked = []
    page.goto(f"/hosts/{agent.name}/")
    with page.expect_event("dialog"):
        page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.dismiss()))
        page.get_by_role("button", name="Retire host").click()
    assert f"Services that leave the catalog (1): {name} on {agent.name}." in asked[0]

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("link", name=name, exact=True).first.click()
    page.get_by_role("button", name="Evict").first.click()
    expect(page.get_by_text("What that page showed is gone.")).to_be_visible()
    expect(page).to_have_url("/services/")

    page.goto(f"/hosts/{agent.name}/")
    page.get_by_role("button", name="Retire host").first.click()
    expect(page.get_by_text("Its name is free for a new host.")).to_be_visible()


def test_a_silence_shows_what_it_matches_as_it_is_typed(page, agent):
    page.goto("/silences/new/")
    page.get_by_label("Host", exact=True).fill(f"{agent.name}, vm")
    expect(page.get_by_text("is a list, and this takes one name or pattern")).to_be_visible()
    page.get_by_label("Host", exact=True).fill(agent.name)
    expect(page.get_by_text(f"Hosts that it matches (1): {agent.name}.")).to_be_visible()


def test_a_failed_connection_test_is_not_called_done(page, server, name):
    page.goto("/consul/new/")
    page.get_by_label("Name", exact=True).fill(name)
    page.get_by_label("URL", exact=True).fill(server.url)

    page.get_by_role("button", name="Test connection").click()

    expect(page.locator("#trial")).to_contain_text("failed")
    assert page.locator("#toast").text_content() == ""


def test_a_page_says_so_while_the_server_is_not_answering(page, server):
    notice = page.get_by_text("The server is not answering")
    server.web.send(signal.SIGSTOP)
    try:
        expect(notice).to_be_visible()
    finally:
        server.web.send(signal.SIGCONT)
    expect(notice).to_be_hidden()


def test_an_admin_makes_a_policy_and_a_token_and_sees_what_depends_on_it(page, server, agent, name):
    page.goto("/policies/new/")
    page.get_by_label("Name").fill(name)
    page.get_by_label("Rules").fill(f'service "{name}" {{\n  policy = "wirte"\n}}')
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("line 2")
    page.get_by_label("Rules").fill(f'service "{name}" {{\n  policy = "write"\n}}')
    page.get_by_role("button", name="Save").click()

    page.goto("/tokens/new/")
    page.get_by_label("Description").fill(f"for {name}")
    page.get_by_label(name, exact=True).check()
    page.get_by_role("button", name="Save").click()
    agent.add(name, page.locator(".secret").inner_text())

    page.goto("/tokens/")
    page.get_by_role("row", name=f"for {name}").get_by_role("link", name="Delete").click()
    expect(page.get_by_role("heading", name="1 service depends on it")).to_be_visible()
    page.get_by_role("button", name="Delete the token").click()
    server.finding("service.unauthorized", host=agent.name)


def test_every_page_is_accessible_fits_a_phone_and_shows_markup_as_text(page, server, agent, name, target, request):
    token = server.token(MARKUP)
    agent.add(MARKUP, token, ID=MARKUP, Tags=[MARKUP], Port=80)
    agent.mark("fail", MARKUP, note=MARKUP)
    agent.write_file("checkout", port=8081)
    agent.reload()
    finding = server.finding("check.failing", host=agent.name)
    key = server.rows("services", name=MARKUP)[0]["key"]
    server.api("POST", f"services/{key}/approve/")
    route = server.api("POST", "alert-routes/", {"name": MARKUP, "recipients": ["ops@example.org"], "enabled": False})
    (delivery,) = server.api("POST", f"alert-routes/{route['id']}/test/")
    server.api("POST", "silences/", {"host": "db-*", "ends_at": "2100-01-01T00:00:00Z", "reason": MARKUP})
    server.api("POST", "consul/clusters/", {"name": name, "url": target.url})
    request.addfinalizer(lambda: server.api("DELETE", f"consul/clusters/{name}/"))
    paths = [path for path in page_views().values() if path and path != "/api/docs/"]
    check = {"CheckID": MARKUP, "ServiceID": MARKUP, "Status": "passing", "Output": MARKUP}
    service = {"Service": MARKUP, "Port": 5432, "Tags": ["primary"]}
    node = {"Node": name, "Address": "db.example.org", "NodeMeta": {"team": MARKUP}, "Service": service, "Check": check}
    server.call("PUT", "catalog/register", json=node).raise_for_status()
    paths += [f"/external-nodes/{name}/"]
    paths += [f"/consul/clusters/{name}/", "/manual/runbook.md", "/login/"]
    paths += [f"/findings/{finding['id']}/", f"/findings/{finding['id']}/mute/", f"/services/{key}/"]
    paths += [f"/hosts/{agent.name}/", f"/hosts/{agent.name}/edit/", "/search/?q=img", "/environments/default/secret/"]
    paths += [f"/hosts/{agent.name}/timeline/", f"/services/{key}/timeline/"]
    idle = server.api("POST", "policies/", {"name": name, "rules": 'operator = "read"'})
    server.api("POST", "acl-roles/", {"name": name, "policies": [name], "description": MARKUP})
    paths += [f"/policies/{idle['id']}/"]
    paths += [f"/deliveries/{delivery['id']}/", f"/tokens/{token.id}/delete/"]

    small, large = (add_hypervisor(server, f"simulated://?memory_mb={size}") for size in (520, 8192))
    instance = launch(server, upload(server))
    refused = launch(server, upload(server), labels={"tier": MARKUP})
    reach(server, instance, "running")
    server.api("POST", f"hosts/{small.name}/maintenance/", {"reason": MARKUP, "seconds": 3600})
    paths += [f"/hosts/{small.name}/maintenance/"]
    paths += [f"/{instance}", f"/{refused}", f"/hypervisors/{large.name}/", f"/hosts/{small.name}/"]

    paths += key_pages(server, agent, name) + configuration_pages(server) + openstack_pages(server, name, request)

    unvisited = page_views().keys() - {resolve(path.partition("?")[0]).func.view_class for path in paths}
    assert [view.__name__ for view in unvisited] == ["ApiDocs"]  # which has a test of its own

    assert [fault for path in paths for fault in faults_of(page, path)] == []
    page.goto(f"/findings/{finding['id']}/")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Failing check: {MARKUP} on {agent.name}")


def faults_of(page, path):
    """On a desk in light, then on a phone in dark. The sidebar is the same on every page, so axe reads it on one."""
    assert page.goto(path).status == 200, path
    assert page.locator("main img:not(.brand img)").count() == 0, path
    faults = []
    for look, width, scheme, rules in (("desk", 1280, "light", None), ("phone", 390, "dark", OF_APPEARANCE)):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        if path == "/" and look == "phone":
            page.get_by_role("button", name="Menu").click()
        if page.evaluate("document.documentElement.scrollWidth") > width:
            faults.append(f"{look} {path} is too wide")
        if look == "phone" and page.evaluate(HIDES_A_COLUMN):
            faults.append(f"{look} {path} hides a column")
        faults += [f"{look} {path} {each}" for each in serious_violations(page, rules, [".side"] * (path != "/"))]
        keep_picture(page, f"{look}{path}", scheme)
    return faults


def openstack_pages(server, name, request):
    with BootableCloud([f"{name}-{number}" for number in range(4)], servers=4) as cloud:
        cloud.boot(*cloud.hosts[:3], image=MARKUP, name=MARKUP, status="ERROR")
        server.api("POST", "openstack/clouds/", {"name": name, **cloud.credential})
        request.addfinalizer(lambda: server.api("DELETE", f"openstack/clouds/{name}/"))
        server.finding("image.failing")
        server.api("POST", "openstack/boot-credentials/", {"cloud": name, **cloud.boot_credential()})
        cloud.broken.add(f"{name}-0")
        server.api("POST", f"openstack/clouds/{name}/compute-hosts/{name}-0/test-boot/")
        until(lambda: [boot["state"] for boot in server.rows("openstack/test-boots", cloud=name)] == ["done"] * 2)
    return [f"/openstack/clouds/{name}/", f"/hosts/{name}-0/", f"/hosts/{name}-0/maintenance/"]


def key_pages(server, agent, name):
    locker, folder = server.token(rules=LOCKING), f"{name}/{MARKUP}"
    key = server.api("POST", "keys/", {"name": f"{folder}/{'long-' * 20}", "value": MARKUP})
    session = agent.call("PUT", "session/create", locker, json={"Name": MARKUP}).json()["ID"]
    assert agent.call("PUT", f"kv/{name}/leader?acquire={session}", locker, content=b"\xff" * 300).json()
    (lock,) = server.rows("keys", session=session)
    return [f"/keys/{key['id']}/", f"/keys/{lock['id']}/", f"/key-folders/{lock['folder_id']}/"]


def test_a_key_is_made_edited_and_deleted_with_its_folder(page, server, name):
    page.goto(f"/keys/new/?name={name}/db/port")
    page.get_by_label("Value").fill("\n5432\n")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("link", name="Edit").click()
    page.get_by_label("Flags").fill("7")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("6 bytes")).to_be_visible()

    page.get_by_role("link", name=f"{name}/", exact=True).click()
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    page.get_by_role("button", name="Delete folder").click()

    expect(page).to_have_url("/keys/")
    assert (f"(1): {name}/db/port." in asked[0], server.rows("keys", prefix=f"{name}/")) == (True, [])


def configuration_pages(server):
    rollout = push(server, "pages", failing=MARKUP)["id"]
    host = server.agent("--configure", "--allow-plain-http", "--environment", MARKUP, environment="pages").name
    (run,) = until(lambda: server.rows("runs", host=host))
    pages = ["/environments/pages/", f"/rollouts/{rollout}/", f"/rollouts/{rollout}/promote/"]
    return [*pages, f"/runs/{run['id']}/", f"/hosts/{host}/"]


def test_a_double_click_shows_one_token_and_a_stale_form_its_conflict(page, server, name):
    page.goto("/tokens/new/")
    page.get_by_label("Description").fill(name)
    page.get_by_label("Role", exact=True).select_option("admin")
    page.get_by_role("button", name="Save").dblclick()
    expect(page.locator(".secret")).to_contain_text("ttk_")
    (token,) = server.rows("tokens", q=name)

    page.goto(f"/tokens/{token['id']}/")
    other = page.context.new_page()
    other.goto(page.url)
    other.get_by_label("Role", exact=True).select_option("viewer")
    other.get_by_role("button", name="Save").click()
    expect(other.get_by_text("Saved the token")).to_be_visible()
    page.get_by_label("Description").fill(f"{name} again")
    page.get_by_role("button", name="Save").click()

    expect(page.get_by_role("row", name="Role admin viewer")).to_be_visible()
    expect(page.get_by_label("Description")).to_have_value(f"{name} again")
    expect(page.get_by_label("Role", exact=True)).to_have_value("viewer")
    keep_picture(page, "desk/conflict")
    assert serious_violations(page) == []


def test_an_instance_is_tried_launched_and_deleted_from_the_console(page, server, name):
    small, large = (add_hypervisor(server, f"simulated://?memory_mb={size}") for size in (1024, 8192))
    image = upload(server)
    page.goto(f"/hypervisors/{small.name}/")
    page.get_by_role("link", name="Why not here?").click()
    page.get_by_label("Image").select_option(image)
    page.get_by_label("Name").fill(name)
    page.get_by_label("Why not on").press("Enter")
    expect(page.get_by_role("status").first).to_contain_text(f"{small.name} is short of memory")
    expect(page.get_by_text("a simulated driver")).to_be_visible()
    keep_picture(page, "desk/dry-run")
    assert serious_violations(page) == []

    page.get_by_role("button", name="Launch").click()
    expect(page.get_by_role("heading", name=f"Placed on {large.name}")).to_be_visible()
    expect(page.get_by_role("heading", name="Serial log")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Delete").click()
    expect(page.locator(".heading .badge")).to_have_text("deleted")


def test_the_api_docs_and_the_admin_load_from_this_server_alone(page, server):
    asked = []
    page.on("request", lambda request: asked.append(request.url))

    page.goto("/api/docs/")
    page.locator('[data-tag="findings"]').click()
    expect(page.locator('[data-path="/api/v1/findings/"]')).to_be_visible()
    keep_picture(page, "desk/api-docs")
    assert serious_violations(page) == []
    page.goto("/admin/")
    page.get_by_role("link", name="Audit entries").click()
    until(lambda: page.locator("#result_list tbody tr").count())
    keep_picture(page, "desk/admin")
    assert serious_violations(page) == []

    assert [url for url in asked if not url.startswith((server.url, "data:"))] == []


def keep_picture(page, name, scheme="light"):
    if folder := os.environ.get("TRIMTAB_TEST_SCREENSHOTS"):
        page.emulate_media(color_scheme=scheme)
        path = Path(folder, "".join(c if c.isalnum() else "-" for c in name).strip("-") + ".png")
        page.screenshot(path=path, caret="initial")  # hiding it takes an inline style, which the policy refuses
