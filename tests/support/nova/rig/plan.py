"""What the tests and the rig's processes agree on. Both sides import it, so it needs only the standard library."""

import json
import uuid
from dataclasses import asdict, dataclass
from pathlib import Path

PROJECTS = ("alpha", "beta", "gamma")
FLAVORS = {"tiny": (1, 64, 1), "small": (1, 2048, 20), "large": (8, 32768, 80)}  # vCPUs, MiB, GiB
REGION = "RegionOne"
SERVICES = ("identity", "compute", "placement", "control")
_PATHS = {"identity": "/v3", "compute": "/v2.1"}


def image_id(name):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


@dataclass
class Plan:
    folder: Path
    ports: dict
    password: str
    hosts: list
    nova_conf: dict

    def save(self):
        (self.folder / "plan.json").write_text(json.dumps(asdict(self), default=str))

    @classmethod
    def load(cls, folder):
        return cls(**json.loads((folder / "plan.json").read_text()) | {"folder": folder})

    def url(self, service):
        return f"http://127.0.0.1:{self.ports[service]}{_PATHS.get(service, '')}"

    def login(self, user, project):
        """With no project, the scope is the system."""
        scope = {"project_name": project, "project_domain_id": "default"} if project else {"system_scope": "all"}
        account = {"username": user, "password": self.password, "user_domain_id": "default"}
        return {"auth_url": self.url("identity"), **account, **scope}
