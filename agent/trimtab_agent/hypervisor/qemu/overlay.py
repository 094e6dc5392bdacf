"""A guest's disk: a qcow2 overlay on its image. Formats are always stated, so QEMU never guesses one."""

import json
import subprocess
from pathlib import Path

from trimtab_agent.hypervisor.driver import GIB, Failed, NoRoom
from trimtab_agent.system.durable import create_private

PATIENCE_SECONDS = 60


def make_overlay(disk: Path, image: Path, image_format: str, disk_gb: int) -> None:
    info = json.loads(_qemu_img("read the image", "info", "--output=json", "-f", image_format, str(image)))
    # The server has checked this too. It is cheap, and a miss would show the host's files to a guest.
    if "backing-filename" in info or "data-file" in info.get("format-specific", {}).get("data", {}):
        raise Failed("The image points at another file, so it is not used.")
    size = max(disk_gb, 1) * GIB  # the BIOS cannot boot a disk as small as the canary's image
    if info["virtual-size"] > size:
        raise Failed(f"The image needs a disk of {-(-info['virtual-size'] // GIB)} GB, and the guest has {disk_gb} GB.")
    create_private(disk).close()
    _qemu_img("make the disk", "create", "-f", "qcow2", "-F", image_format, "-b", str(image), str(disk), str(size))


def _qemu_img(purpose: str, *arguments: str) -> str:
    try:
        done = subprocess.run(
            ["qemu-img", *arguments], capture_output=True, text=True, errors="replace", timeout=PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise Failed(f"qemu-img did not {purpose} within {PATIENCE_SECONDS} s.") from None
    if done.returncode:
        reason = " ".join(done.stderr.replace("qemu-img: ", "").split()).rstrip(".") or f"status {done.returncode}"
        raise (NoRoom if "No space left" in reason else Failed)(f"qemu-img could not {purpose}: {reason}.")
    return done.stdout
