"""What is done to Trimtab. Each takes the install and the seeded dice, and yields what it did."""

import contextlib
import signal
import threading

from tests.support.promise.installs import HEARTBEAT

CRASH_SECONDS = 2.2 * HEARTBEAT  # so that no one life is long enough to see three missed heartbeats


def _some(processes, dice):
    return dice.sample(processes, dice.randint(1, len(processes)))


@contextlib.contextmanager
def kill(install, dice):
    kind = dice.choice([*install.processes, *install.stores])
    victims = [install.stores[kind]] if kind in install.stores else _some(install.processes[kind], dice)
    for victim in victims:
        victim.kill()
    yield f"{len(victims)} {kind}"


@contextlib.contextmanager
def freeze(install, dice):
    kind = dice.choice([*install.processes])
    # This nginx makes no health checks, so it would go on handing agents to one frozen web process.
    victims = install.processes[kind] if kind == "web" else _some(install.processes[kind], dice)
    for victim in victims:
        victim.send(signal.SIGSTOP)
    yield f"{len(victims)} {kind}"
    for victim in victims:
        victim.send(signal.SIGCONT)


@contextlib.contextmanager
def crash_loop(install, dice):
    kind = dice.choice(["web", *install.processes])
    victims, over = _some(install.processes[kind], dice), threading.Event()

    def crash():
        while not over.is_set():
            for victim in victims:
                victim.kill()
                victim.start()
            over.wait(CRASH_SECONDS)

    looping = threading.Thread(target=crash)
    looping.start()
    try:
        yield f"{len(victims)} {kind}"
    finally:
        over.set()
        looping.join()


@contextlib.contextmanager
def clock_step(install, dice):
    """It is not undone, since that would be a second step."""
    install.clock.step(seconds := dice.choice([-3600, 3600]))
    yield f"{seconds:+} s"


@contextlib.contextmanager
def full_disk(install, _dice):
    with install.disk.full():
        yield ""


@contextlib.contextmanager
def read_only(install, _dice):
    with install.read_only():
        yield ""


@contextlib.contextmanager
def refused_mail(install, dice):
    install.smtp.refusal = dice.choice(["451 Try again later", "554 Sender address rejected"])
    yield install.smtp.refusal[:3]
    install.smtp.refusal = ""


DISTURBANCES = {
    each.__name__: each for each in (kill, freeze, crash_loop, clock_step, full_disk, read_only, refused_mail)
}
