"""nginx in a folder of its own, and the shipped example turned to loopback."""

import subprocess
from pathlib import Path

from tests.support.programs import Process, program

EXAMPLE = Path(__file__).parents[2] / "deploy" / "nginx.conf"
ONE_PROCESS = "master_process off; events {}"


def nginx_program():
    return program("nginx", "nginx-light", ["/usr/sbin"])


def self_signed(folder):
    chain, key = folder / "own.pem", folder / "own.key"
    command = [program("openssl", "openssl"), "req", "-x509", "-nodes", "-subj", "/CN=own"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", chain, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return chain, key


def shipped_example(folder, listen, web_port, chain, key):
    example = EXAMPLE.read_text()
    for shipped, here in {
        "127.0.0.1:8000": f"127.0.0.1:{web_port}",
        "listen 443": f"listen 127.0.0.1:{listen}",
        "/etc/trimtab/fullchain.pem": chain,
        "/etc/trimtab/privkey.pem": key,
        "/var/log/nginx": folder,
    }.items():
        assert shipped in example
        example = example.replace(shipped, str(here))
    return example


def nginx(folder, http, main=ONE_PROCESS):
    """Not started yet."""
    folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "nginx.conf").write_text(
        f"daemon off; pid nginx.pid; {main} http {{ access_log off; {folders}\n{http} }}"
    )
    command = [nginx_program(), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    return Process(command, folder / "nginx.out")
