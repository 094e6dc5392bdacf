"""Callers that take a lock as Consul's Go client does, and others that write, all through agents."""

import base64
import contextlib
import itertools
import threading
import time

import httpx

from tests.support.lock_history import Hold

LOCK, LEDGER, NOTES = "kv/run/lock", "kv/run/ledger", "kv/run/notes/"
PAUSE = 0.4  # between tries
# With no lock delay and no timer of their own, only Trimtab keeps two holders apart.
SESSION = {"TTL": "10s", "LockDelay": "1ms"}


class Failed(Exception):
    pass


class Caller(threading.Thread):
    def __init__(self, agent, name, history):
        super().__init__(name=name, daemon=True)
        self.agent, self.history = agent, history
        self.stopping = threading.Event()
        self.successes = 0
        self.wrong_answers = []

    def run(self):
        while not self.stopping.is_set():
            with contextlib.suppress(Failed):
                self.take_turn()
            self.stopping.wait(PAUSE)

    def call(self, method, path, **options):
        try:
            answer = self.agent.call(method, path, timeout=None, **options)
        except httpx.TransportError as error:
            raise Failed from error
        if answer.status_code not in (200, 404):
            if answer.status_code not in (500, 503):
                self.wrong_answers.append(f"{method} {path}: {answer.status_code} {answer.text}")
            raise Failed
        return answer

    def entry(self, path, **parameters):
        """An empty one if there is no such key, and the index."""
        answer = self.call("GET", path, params=parameters)
        return answer.json()[0] if answer.is_success else {}, answer.headers["X-Consul-Index"]


class Locker(Caller):
    def __init__(self, agent, name, history, clinging):
        """While `clinging` is set, a holder lets go only when its parked read tells it to."""
        super().__init__(agent, name, history)
        self._clinging = clinging
        self.is_clinging = False
        self.hangs = False  # it has stopped working and renewing, and cleans nothing up
        self._session = self._abandoned = None

    def run(self):
        threading.Thread(target=self._renew, daemon=True).start()
        super().run()

    def take_turn(self):
        if self._abandoned:
            self.call("PUT", f"session/destroy/{self._abandoned}")
            self._abandoned = None
        self._session = (
            self._session or self.call("PUT", "session/create", json={"Name": self.name, **SESSION}).json()["ID"]
        )
        try:
            if self._acquire():
                self._hold()
        except Failed:
            self._abandoned, self._session = self._session, None
            raise

    def _acquire(self):
        entry, index = self.entry(LOCK)
        if entry.get("Session"):
            entry, _ = self.entry(LOCK, index=index, wait="3s")
        return not entry.get("Session") and self.call("PUT", LOCK, params={"acquire": self._session}).json()

    def _hold(self):
        began = time.monotonic()
        try:
            self._watch()
        finally:
            self.history.holds.append(Hold(began, time.monotonic(), self.name))
            self.is_clinging = False
        if self.hangs:
            self._session, self.hangs = None, False
        else:
            self.successes += self.call("PUT", LOCK, params={"release": self._session}).json()

    def _watch(self):
        entry, index = self.entry(LOCK, consistent="")
        while entry.get("Session") == self._session and not self.hangs:
            self.is_clinging = self._clinging.is_set()
            entry, index = self.entry(LOCK, consistent="", index=index, wait="10m" if self.is_clinging else "100ms")
            if not self._clinging.is_set():
                return

    def _renew(self):
        while not self.stopping.wait(5):
            with contextlib.suppress(Failed):
                if session := self._session:
                    self.call("PUT", f"session/renew/{session}")


class Scribe(Caller):
    """Writes a new key in each turn, and appends to the ledger that all scribes share."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._numbers = itertools.count()

    def take_turn(self):
        word = f"{self.name}-{next(self._numbers)}"
        entry, _ = self.entry(LEDGER)
        if self.call("PUT", NOTES + word, content=word).json():
            self.history.written.append(word)
        longer = " ".join([*words_in(entry), word])
        is_done = self.call("PUT", LEDGER, params={"cas": entry.get("ModifyIndex", 0)}, content=longer).json()
        (self.history.appended if is_done else self.history.refused).append(word)
        self.successes += is_done


def words_in(entry):
    return base64.b64decode(entry.get("Value") or "").decode().split()
