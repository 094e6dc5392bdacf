"""How the daemon was last started, which `trimtab-agent apply` follows."""

import msgspec

from trimtab_agent.runtime.restart import Program

FILE = "launch.json"


class Launch(msgspec.Struct, frozen=True):
    server: str
    allow_plain_http: bool
    configure: bool
    hint: str
    start: int = 0  # as `Identity.run` counts them
    program: Program | None = None
