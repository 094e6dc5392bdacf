"""Wheels in environments of their own, which get only those of the tests' libraries that they ask for."""

import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def files_needed_by(distribution):
    """The top-level names of all that pip would install with it."""
    names, seen, pending = set(), set(), [(distribution, "")]
    while pending:
        asking, extra = pending.pop()
        for needed in map(Requirement, asking.requires or ()):
            if needed not in seen and (needed.marker is None or needed.marker.evaluate({"extra": extra})):
                seen.add(needed)
                library = metadata.distribution(needed.name)
                names |= {path.parts[0] for path in library.files} - {"..", "__pycache__"}
                pending += [(library, each) for each in ("", *needed.extras)]
    return names


def wheel_of(source, folder):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=source, check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def install(source, folder):
    """Returns the wheel, and the folder of its commands."""
    wheel = wheel_of(source, folder)
    venv.create(folder / "venv")
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python", "install", "--quiet"]
    subprocess.run([*pip, "--no-deps", "--no-index", "--no-compile", wheel], check=True)
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (installed,) = metadata.distributions(path=[str(packages)])
    for path in files_needed_by(installed):
        (packages / path).symlink_to(Path(sysconfig.get_path("purelib")) / path)
    return wheel, folder / "venv/bin"
