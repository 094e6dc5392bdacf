"""The real `dig`, asking one agent."""

import re
import subprocess
from dataclasses import dataclass, field

from tests.support.programs import free_port, program


@dataclass
class Dig:
    port: int = field(default_factory=free_port)

    def output(self, *question):
        command = [program("dig", "bind9-dnsutils"), "-r", "@127.0.0.1", "-p", str(self.port), *question]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def short(self, *question):
        return sorted(self.output("+short", *question).splitlines())

    def status(self, *question):
        return re.search(r"status: (\w+)", self.output(*question)).group(1)
