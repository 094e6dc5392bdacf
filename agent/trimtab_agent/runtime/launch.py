"""How the daemon was last started, which `trimtab-agent apply` follows."""

import msgspec

FILE = "launch.json"


class Launch(msgspec.Struct, frozen=True):
    server: str
    allow_plain_http: bool
    configure: bool
    hint: str
