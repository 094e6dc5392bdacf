"""One connection to libvirtd, opened again whenever it has been lost."""

import contextlib
import threading
from collections.abc import Iterator

import libvirt

from trimtab_agent.hypervisor.driver import Failed, NoRoom, Unavailable

# Errors are raised as well; by default libvirt also prints each one.
libvirt.registerErrorHandler(lambda _context, _error: None, None)


class Connection:
    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._lock = threading.Lock()
        self._open: libvirt.virConnect | None = None
        self._lost = threading.Event()

    @contextlib.contextmanager
    def to(self, purpose: str) -> Iterator[libvirt.virConnect]:
        """Turns libvirt's errors into sentences that name the purpose."""
        connection = self._connect()
        try:
            yield connection
        except libvirt.libvirtError as error:
            reason = _reason(error)
            if not connection.isAlive():
                raise Unavailable(f"The connection to libvirt was lost: {reason}.") from None
            kind = NoRoom if "cannot set up guest memory" in reason else Failed
            raise kind(f"libvirt could not {purpose}: {reason}.") from None

    def _connect(self) -> libvirt.virConnect:
        with self._lock:
            if self._open is None or not self._open.isAlive():
                self._lost.set()
                try:
                    self._open, self._lost = libvirt.open(self._uri), threading.Event()
                except libvirt.libvirtError as error:
                    raise Unavailable(f"libvirt cannot be reached: {_reason(error)}.") from None
                # The last reference to go closes the connection, which waits for libvirtd. This one outlasts the
                # interpreter, so that a hung libvirtd cannot hold up the exit.
                threading.Thread(target=_hold, args=(self._open, self._lost), daemon=True).start()
            return self._open


@contextlib.contextmanager
def ignoring(*codes: int) -> Iterator[None]:
    try:
        yield
    except libvirt.libvirtError as error:
        if error.get_error_code() not in codes:
            raise


def _hold(_connection: libvirt.virConnect, lost: threading.Event) -> None:
    lost.wait()


def _reason(error: libvirt.libvirtError) -> str:
    return " ".join(str(error).removeprefix("internal error: ").split()).rstrip(".")
