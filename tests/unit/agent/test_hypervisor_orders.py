"""What each order does, with the simulated driver."""

import shutil
import threading
from uuid import uuid4

import pytest
from msgspec.structs import replace

from tests.support.order_desk import OrderDesk
from tests.support.waiting import until
from trimtab_agent.hypervisor import images
from trimtab_agent.hypervisor.driver import Unavailable
from trimtab_agent.hypervisor.host import Host
from trimtab_agent.hypervisor.simulated import FILE, SimulatedDriver
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.identity import Identity
from trimtab_agent.shared.canary import boot_sector
from trimtab_agent.shared.guests import BUILD, CANARY, DELETE, DISCARD, REBOOT, START, STOP


@pytest.fixture
def desk(tmp_path):
    with OrderDesk(tmp_path) as desk:
        desk.start_agent()
        yield desk


def restart(desk, uri="simulated://"):
    desk.stop_agent()
    desk.reports.clear()
    desk.start_agent(uri)


def boots(desk, guest):
    return (desk.files(guest) / "serial.log").read_text().count("is simulated")


def pool_content(desk):
    return sorted(path.name for path in desk.pool.glob("*/*"))


def test_a_guest_goes_through_its_life_and_each_result_comes_with_its_effect(desk):
    guest = desk.succeed(BUILD, spec=desk.spec())
    assert (desk.guest(guest).power, desk.guest(guest).has_run, boots(desk, guest)) == ("paused", False, 0)
    assert "not running" in desk.result(desk.order(REBOOT, guest)).error

    for wish, power, count in ((START, "running", 1), (REBOOT, "running", 2), (STOP, "off", 2), (START, "running", 3)):
        desk.succeed(wish, guest)
        assert (desk.guest(guest).power, desk.guest(guest).has_run, boots(desk, guest)) == (power, True, count)

    desk.succeed(DELETE, guest)
    assert (desk.guest(guest), desk.files(guest).exists()) == (None, False)


def test_a_restarted_agent_confirms_its_steps_without_repeating_them(desk):
    rebooted, paused = desk.succeed(REBOOT, desk.running_guest()), desk.succeed(BUILD, spec=desk.spec())
    (desk.files(paused) / "disk.qcow2").write_text("the same")

    restart(desk)

    assert desk.result(rebooted).error == desk.result(paused).error == ""
    desk.succeed(BUILD, rebooted, spec=desk.spec())
    assert (boots(desk, rebooted), (desk.files(paused) / "disk.qcow2").read_text()) == (2, "the same")


def test_a_guest_that_is_off_and_never_ran_is_built_again(desk):
    guest = desk.succeed(STOP, desk.succeed(BUILD, spec=desk.spec()))

    desk.succeed(BUILD, guest, spec=desk.spec())

    assert desk.guest(guest).power == "paused"


def test_only_delete_removes_what_has_run_even_once_its_domain_is_gone(desk):
    ran, never_ran = desk.running_guest(), desk.succeed(BUILD, spec=desk.spec())
    assert "has run" in desk.result(desk.order(DISCARD, ran)).error
    assert desk.guest(ran).power == "running"
    desk.withdraw(never_ran)
    (desk.data / FILE).unlink()
    (desk.pool / "images/cut-short.part").touch()

    restart(desk)

    assert desk.result(ran).error == ""
    assert "has run" in desk.result(desk.order(BUILD, ran, spec=desk.spec())).error
    assert pool_content(desk) == sorted([str(ran), *desk.images])
    desk.succeed(DELETE, ran)
    assert pool_content(desk) == list(desk.images)


@pytest.mark.parametrize("newer_step", [True, False])
def test_a_withdrawn_build_leaves_nothing_and_delays_no_other_guest(desk, newer_step):
    desk.stall_downloads = True
    guest = desk.order(BUILD, spec=desk.spec())
    until(lambda: desk.calls["image"])
    desk.succeed(DELETE)

    if newer_step:
        desk.succeed(DISCARD, guest)
    else:
        desk.withdraw(guest)

    until(lambda: not pool_content(desk))
    assert not [each for report in desk.reports for each in report.results if (each.guest, each.step) == (guest, 1)]


def test_a_build_that_is_withdrawn_inside_a_call_to_the_driver_is_undone(desk, monkeypatch):
    entered, proceed, create = threading.Event(), threading.Event(), SimulatedDriver.create_paused
    monkeypatch.setattr(SimulatedDriver, "create_paused", lambda *all: (create(*all), entered.set(), proceed.wait(45)))
    guest = desk.order(BUILD, spec=desk.spec())
    assert entered.wait(45)

    desk.withdraw(guest)
    desk.succeed(DELETE)
    proceed.set()

    until(lambda: not desk.guest(guest) and not desk.files(guest).exists())
    assert [each.guest for each in desk.latest().results if each.guest == guest] == []


def test_a_forced_stop_does_not_wait_out_the_grace_of_a_polite_one(desk, monkeypatch):
    asked = threading.Event()
    monkeypatch.setattr(SimulatedDriver, "ask_to_stop", lambda *_: asked.set())
    guest = desk.order(STOP, desk.running_guest())
    assert asked.wait(45)

    desk.succeed(STOP, guest, force=True)

    assert desk.guest(guest).why_off == "destroyed"


def test_builds_share_one_download_that_outlives_any_one_of_them(desk):
    desk.stall_downloads = True
    first, *others = [desk.order(BUILD, spec=desk.spec()) for _ in range(3)]
    until(lambda: desk.calls["image"] and all((desk.files(each) / "image").is_symlink() for each in others))
    desk.succeed(DISCARD, first)
    desk.stall_downloads = False

    assert [desk.result(each).error for each in others] == ["", ""]
    desk.succeed(BUILD, spec=desk.spec())
    assert desk.calls["image"] == 1


@pytest.mark.parametrize(
    ("served", "cause"),
    [(b"x" * 512, "checksum"), (boot_sector()[:300], "size"), (boot_sector() * 2, "size"), (None, "no such image")],
    ids=["changed", "short", "long", "absent"],
)
def test_an_image_that_does_not_arrive_intact_is_not_kept(desk, served, cause):
    spec = desk.spec()
    desk.images[spec.image.sha256] = served

    assert cause in desk.result(desk.order(BUILD, spec=spec)).error
    assert (pool_content(desk), desk.link.problem) == ([], "")


def test_a_download_that_goes_quiet_fails_the_build(desk, monkeypatch):
    monkeypatch.setattr("trimtab_agent.runtime.link.IDLE_TIMEOUT", 0.1)
    desk.stall_downloads = True

    assert "did not answer in time" in desk.result(desk.order(BUILD, spec=desk.spec())).error


def test_a_damaged_cached_image_is_fetched_again(desk):
    content = bytes(range(256)) * 10_000
    spec = desk.spec(content)
    desk.succeed(BUILD, spec=spec)
    (desk.pool / "images" / spec.image.sha256).write_bytes(content[::-1])

    desk.succeed(BUILD, spec=spec)

    assert (desk.pool / "images" / spec.image.sha256).read_bytes() == content


def test_only_images_that_back_no_disk_are_dropped(desk, monkeypatch):
    kept = desk.spec(b"kept")
    stopped = desk.succeed(STOP, desk.running_guest(kept))
    desk.succeed(DELETE, desk.succeed(BUILD, spec=desk.spec(b"dropped")))
    monkeypatch.setattr(images, "KEEP_UNUSED_SECONDS", 0.05)

    restart(desk)

    until(lambda: len(pool_content(desk)) < 3)
    assert pool_content(desk) == sorted([kept.image.sha256, str(stopped)])


def test_a_canary_fetches_its_image_afresh_and_passes_where_builds_are_set_to_fail(desk):
    desk.succeed(DELETE, desk.succeed(BUILD, spec=desk.spec()))
    restart(desk, "simulated://?fails=builds")

    desk.succeed(CANARY, spec=desk.spec())

    assert "set to fail" in desk.result(desk.order(BUILD, spec=desk.spec())).error
    assert (desk.calls["image"], pool_content(desk)) == (2, list(desk.images))


def test_a_silent_canary_fails_is_never_listed_and_does_not_outlive_a_restart(desk):
    cut_short = desk.order(CANARY, spec=desk.spec(b"blank"))
    until(lambda: (desk.files(cut_short) / "disk.qcow2").exists() and boots(desk, cut_short))
    assert "no marker" in desk.result(desk.order(CANARY, spec=desk.spec(b"blank"), seconds=1)).error
    assert not any(report.guests for report in desk.reports)
    desk.stop_agent()
    desk.withdraw(cut_short)
    desk.orders = {}

    desk.start_agent()

    until(lambda: not pool_content(desk))
    assert (str(cut_short) in (desk.data / FILE).read_text(), desk.consoles) == (False, {})


def test_a_pool_that_cannot_be_written_fails_builds_and_canaries_until_it_is_repaired(desk):
    shutil.rmtree(desk.pool, ignore_errors=True)
    desk.pool.touch()  # permissions would not stop root

    for wish in (BUILD, CANARY):
        result = desk.result(desk.order(wish, spec=desk.spec()))
        assert (result.error, result.no_room) == (f"Cannot use {desk.pool}/guests: not a directory.", False)
    assert desk.latest().problem == ""

    desk.pool.unlink()
    desk.succeed(CANARY, spec=desk.spec())


def test_a_build_that_can_never_fit_is_turned_down_for_room(desk):
    huge_image = replace(desk.spec().image, size=2**40)

    for change in ({"memory_mb": 65536}, {"disk_gb": 501}, {"image": huge_image}):
        assert desk.result(desk.order(BUILD, spec=desk.spec(**change))).no_room
    assert pool_content(desk) == []


def test_an_order_that_makes_no_sense_gets_an_error(desk):
    misnamed = desk.spec(image=replace(desk.spec().image, sha256="../other"))

    assert '"migrate"' in desk.result(desk.order("migrate")).error
    assert "what to build" in desk.result(desk.order(BUILD)).error
    assert "checksum" in desk.result(desk.order(BUILD, spec=misnamed)).error
    assert "not on this host" in desk.result(desk.order(START, uuid4())).error


@pytest.mark.parametrize(("maker", "ours"), [("hV1", True), ("hv2", False)])
def test_a_guest_is_ours_only_if_it_names_this_host(desk, maker, ours):
    guest = desk.running_guest()
    desk.stop_agent()
    (desk.data / FILE).write_text((desk.data / FILE).read_text().replace("Hv1", maker))

    restart(desk)

    assert desk.guest(guest).ours == ours
    assert bool(desk.result(desk.order(DELETE, guest)).error) == desk.files(guest).exists() == (not ours)


def rejoin(desk, install, host="Hv1"):
    """As an agent that has not yet heard which install it has joined."""
    desk.stop_agent()
    desk.orders, desk.install, desk.identity = {}, install, Identity(host=host)
    restart(desk)
    until(lambda: desk.latest().install == install)


def drop_install_from_marks(desk):
    desk.stop_agent()
    (desk.data / FILE).write_text((desk.data / FILE).read_text().replace(',"install":"first"', ""))


def test_another_install_with_the_same_name_and_pool_touches_neither_guests_nor_files(desk, monkeypatch):
    ran, paused = desk.running_guest(), desk.succeed(BUILD, spec=desk.spec())
    before = pool_content(desk)
    monkeypatch.setattr(images, "KEEP_UNUSED_SECONDS", 0.05)

    rejoin(desk, "second")

    for guest in (ran, paused):
        for wish in (BUILD, STOP, DISCARD, DELETE):
            assert "left alone" in desk.result(desk.order(wish, guest, spec=desk.spec())).error
    assert not any(guest.ours for report in desk.reports for guest in report.guests)
    assert pool_content(desk) == before

    rejoin(desk, "first")
    assert [desk.guest(guest).ours for guest in (ran, paused)] == [True, True]
    assert DataFolder(desk.data).read("identity.json", Identity).install == "first"


def test_a_release_1_guest_gains_its_mark_if_the_server_knows_it_and_before_any_order(desk):
    known, unknown = desk.running_guest(), desk.running_guest()
    drop_install_from_marks(desk)
    desk.identity, desk.adopt = Identity(host="Hv1"), (known,)
    desk.order(STOP, known)

    restart(desk)

    assert desk.result(known).error == ""
    assert (desk.guest(known).ours, desk.guest(unknown).ours, desk.guest(unknown).adoptable) == (True, False, True)
    assert (desk.data / FILE).read_text().count('"install":"first"') == 1


def test_an_order_for_a_release_1_guest_waits_while_libvirt_is_slower_to_start_than_the_agent(desk, monkeypatch):
    guest = desk.running_guest()
    drop_install_from_marks(desk)
    desk.identity, desk.adopt = Identity(host="Hv1"), (guest,)
    desk.order(STOP, guest)
    survey = Host.survey

    def away_until_reported(host):
        if not desk.reports:
            raise Unavailable("libvirt is starting.")
        return survey(host)

    monkeypatch.setattr(Host, "survey", away_until_reported)
    restart(desk)

    assert desk.result(guest).error == ""


def test_under_another_name_only_guests_in_the_pool_are_adopted(desk):
    here, elsewhere = desk.running_guest(), desk.running_guest()
    desk.stop_agent()
    shutil.rmtree(desk.files(elsewhere))
    desk.adopt = (here, elsewhere)

    rejoin(desk, "first", "hv2")

    desk.succeed(REBOOT, here)
    assert (desk.guest(here).ours, desk.guest(elsewhere).ours, desk.guest(elsewhere).adoptable) == (True, False, False)


@pytest.mark.parametrize("is_from_release_1", [True, False])
def test_a_canary_left_in_the_pool_is_removed_unless_another_install_made_it(desk, is_from_release_1):
    canary = desk.order(CANARY, spec=desk.spec(b"blank"))
    until(lambda: (desk.files(canary) / "disk.qcow2").exists() and boots(desk, canary))
    if is_from_release_1:
        drop_install_from_marks(desk)

    rejoin(desk, "second")

    desk.succeed(DELETE)  # orders follow the sweep
    assert desk.files(canary).exists() == (str(canary) in (desk.data / FILE).read_text()) == (not is_from_release_1)
