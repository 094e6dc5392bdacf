"""What a server's processes stand on, made so that a test can upset it: their wall clock and their disk."""

import contextlib
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.programs import program


class WallClock:
    """Of the processes that are started with `env`. Their monotonic clock stays true, as in a real step."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._file, library = folder / "clock-offset", folder / "wall_clock.so"
        source = Path(__file__).with_name("wall_clock.c")
        subprocess.run([program("gcc", "gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
        self._ahead = 0
        self._file.write_bytes(struct.pack("q", 0))
        self.env = {"LD_PRELOAD": str(library), "WALL_CLOCK_OFFSET": str(self._file)}

    def step(self, seconds):
        self._ahead += seconds
        with self._file.open("r+b") as file:  # in place, since the processes have it mapped
            file.write(struct.pack("q", self._ahead))


class Disk:
    def __init__(self, path):
        self.path = path

    @contextlib.contextmanager
    def full(self):
        filler = self.path / "filler"
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=1M"], capture_output=True, check=False)
        assert shutil.disk_usage(self.path).free == 0
        try:
            yield
        finally:
            filler.unlink()


@contextlib.contextmanager
def small_disk(megabytes=160):
    with tempfile.TemporaryDirectory(prefix="trimtab-disk-") as path:
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=755", "tmpfs", path]
        if subprocess.run(mount, capture_output=True, check=False).returncode:
            pytest.skip("mounting a small disk needs root")
        try:
            yield Disk(Path(path))
        finally:
            subprocess.run(["umount", "--lazy", path], check=True)
