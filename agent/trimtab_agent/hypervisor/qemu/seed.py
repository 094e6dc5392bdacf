"""The NoCloud seed, from which cloud-init takes a guest's name, SSH keys and user data."""

import io
import json
import re
from pathlib import Path

import pycdlib

from trimtab_agent.shared.guests import GuestSpec
from trimtab_agent.system.durable import create_private


def write_seed(spec: GuestSpec, path: Path) -> None:
    iso = pycdlib.PyCdlib()
    iso.new(interchange_level=3, vol_ident="cidata", joliet=3, rock_ridge="1.09")
    for name, text in (("meta-data", _meta_data(spec)), ("user-data", spec.user_data)):
        content, short_name = text.encode(), name.replace("-", "").upper()
        iso.add_fp(io.BytesIO(content), len(content), f"/{short_name}.;1", rr_name=name, joliet_path=f"/{name}")
    with create_private(path) as file:
        iso.write_fp(file)
    iso.close()


def _meta_data(spec: GuestSpec) -> str:
    """JSON is YAML too, and keeps users' text from being read as structure."""
    fields = {"instance-id": spec.instance_id, "local-hostname": spec.name, "public-keys": spec.ssh_keys}
    # YAML does not join the surrogate pairs by which JSON escapes the higher characters.
    text = json.dumps(fields, ensure_ascii=False)
    return re.sub("[\x7f-\uffff]", lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"
