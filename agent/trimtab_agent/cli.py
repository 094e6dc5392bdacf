"""The trimtab-agent command."""

import argparse
import ipaddress
import logging
import os
import re
import signal
import sys
from pathlib import Path

import msgspec

from trimtab_agent import __version__
from trimtab_agent.runtime import status
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.shared.addresses import split_address
from trimtab_agent.shared.text import HOST_NAME, HOST_NAME_RULE


def main() -> int:
    arguments = _parser().parse_args()
    try:
        arguments.command(arguments)
    except CannotRun as error:
        print(f"trimtab-agent: {error}", file=sys.stderr)
        return os.EX_CONFIG
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="trimtab-agent", description="Reports on this host to a Trimtab server.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    data = argparse.ArgumentParser(add_help=False)
    data.add_argument("--data", type=Path, required=True, metavar="DIR", help="the agent's identity and state")

    run = commands.add_parser("run", parents=[data], help="run the agent")
    run.set_defaults(command=_run)
    run.add_argument("--server", required=True, metavar="URL")
    run.add_argument("--join", metavar="SECRET", help="needed once; or set TRIMTAB_JOIN, which `ps` does not show")
    run.add_argument("--name", type=_host_name, help="the host's name (default: this machine's)")
    run.add_argument("--advertise", type=_ip_address, metavar="IP", help="default: the address that the server sees")
    run.add_argument(
        "--http",
        type=_address_or_off,
        default="127.0.0.1:8500",
        metavar="HOST:PORT|off",
        help="where to serve Consul's API (default: %(default)s)",
    )
    run.add_argument("--dns", choices=["off"], default="off", help="this version serves no DNS")
    run.add_argument(
        "--config-dir",
        type=Path,
        metavar="DIR",
        help="service files, read again on SIGHUP; TRIMTAB_SERVICE_TOKEN serves those that name no token",
    )
    run.add_argument("--enable-script-checks", action="store_true", help="let checks run commands on this host")
    run.add_argument(
        "--allow-plain-http", action="store_true", help="accept an http:// server beyond loopback, or with --libvirt"
    )
    run.add_argument("--libvirt", metavar="URI", help="run guests here: qemu:///system, qemu:///session, simulated://")
    run.add_argument(
        "--pool",
        type=Path,
        metavar="DIR",
        help="images and guests' disks (default: DATA/pool, or /var/lib/libvirt/images/trimtab for qemu:///system)",
    )
    run.add_argument(
        "--reserved-memory",
        type=_megabytes,
        default=512,
        metavar="MB",
        help="memory that is not offered to guests (default: %(default)s)",
    )

    show = commands.add_parser("status", parents=[data], help="show each service's sync state and why, and the guests")
    show.set_defaults(command=_status)
    show.add_argument("--json", action="store_true")
    return parser


def _run(arguments: argparse.Namespace) -> None:
    # Until the daemon takes it over, a reload must not end the process. The files are read after that anyway.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # Imported here so that the other commands start quickly.
    import asyncio

    from trimtab_agent import daemon
    from trimtab_agent.services.files import ConfigFolder

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # aiohttp's complaint about a malformed request quotes it, token and all.
    logging.getLogger("aiohttp.server").addFilter(lambda record: "http_exceptions" not in _raised_in(record))
    config_dir = arguments.config_dir and arguments.config_dir.absolute()
    if config_dir and not config_dir.is_dir():
        raise CannotRun(f"--config-dir {config_dir} is not a folder.")
    if arguments.pool and arguments.libvirt is None:
        raise CannotRun("--pool has no use without --libvirt.")
    options = daemon.Options(
        server=arguments.server,
        data=arguments.data,
        name=arguments.name,
        join=arguments.join or os.environ.get("TRIMTAB_JOIN", ""),
        advertise=arguments.advertise or "",
        http=arguments.http,
        config=ConfigFolder(config_dir, os.environ.get("TRIMTAB_SERVICE_TOKEN", ""), arguments.enable_script_checks),
        allow_plain_http=arguments.allow_plain_http,
        libvirt=arguments.libvirt,
        pool=arguments.pool,
        reserved_memory_mb=arguments.reserved_memory,
    )
    asyncio.run(daemon.run(options))


def _raised_in(record: logging.LogRecord) -> str:
    return type(record.exc_info[1]).__module__ if record.exc_info else ""


def _status(arguments: argparse.Namespace) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # so that `| head` ends it quietly
    folder = DataFolder(arguments.data)
    current = folder.read(status.FILE, status.Status)
    if current is None:
        raise CannotRun(f"No agent has run on {arguments.data}.")
    if not folder.is_owned():
        current = msgspec.structs.replace(current, running=False, connected=False)
    print(msgspec.json.format(msgspec.json.encode(current).decode()) if arguments.json else current.describe())


def _host_name(text: str) -> str:
    if not re.fullmatch(HOST_NAME, text):
        raise argparse.ArgumentTypeError(f"a name is {HOST_NAME_RULE}")
    return text


def _megabytes(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError("expected a whole number of megabytes")
    return int(text)


def _ip_address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        raise argparse.ArgumentTypeError("expected an IP address") from None


def _address_or_off(text: str) -> tuple[str, int] | None:
    try:
        return None if text == "off" else split_address(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
