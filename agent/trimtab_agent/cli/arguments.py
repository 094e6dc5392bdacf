"""The command line. A subcommand names its module and function, for `main` to import."""

import argparse
import ipaddress
import re
from collections.abc import Callable
from pathlib import Path

from trimtab_agent import __version__
from trimtab_agent.shared.addresses import join_address, split_address
from trimtab_agent.shared.durations import parse_typed_duration
from trimtab_agent.shared.text import HOST_NAME, HOST_NAME_RULE, MAX_NAME, is_one_line, is_storable

LONGEST_REASON = 1000
USUAL_DNS = ("127.0.0.1", 8600)
COULD_NOT_TELL = 3


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="trimtab-agent", description="Reports on this host to a Trimtab server.")
    top.add_argument("--version", action="version", version=__version__)
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, module: str, function: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(command=(module, function))
        command.add_argument("--data", type=Path, required=True, metavar="DIR", help="the agent's identity and state")
        return command

    _add_run_options(add("run", "run", "run", "run the agent"))

    status = add("status", "status", "show", "show each service's sync state and why, the last run, and the guests")
    status.add_argument("--json", action="store_true")

    apply = add("apply", "apply", "apply", "make one configuration run now")
    apply.add_argument("site", nargs="?", type=Path, metavar="SITE.yaml", help="default: the server's catalog")
    apply.add_argument("--noop", action="store_true", help="show what would change, and change nothing")
    apply.add_argument("--json", action="store_true")
    _add_local_options(apply)

    pause = add("pause", "pause", "pause", "keep runs from changing this host for a while")
    pause.add_argument("--for", dest="seconds", type=_duration, required=True, metavar="TIME", help="such as 30m or 2h")
    pause.add_argument("--reason", type=_line(LONGEST_REASON), required=True, metavar="TEXT")
    add("resume", "pause", "resume", "end a pause")

    backups = add("backups", "backups", "show", "list the kept copies of files that runs replaced or removed")
    backups.add_argument("path", nargs="?", type=Path, metavar="PATH")
    restore = add("restore", "backups", "put_back", "put a kept copy of a file back")
    restore.add_argument("path", type=Path, metavar="PATH")
    restore.add_argument("--backup", metavar="WHICH", help="as `backups` lists it (default: the newest)")

    summary = "tell Puppet a node's environment, classes and parameters, from TRIMTAB_URL with TRIMTAB_TOKEN"
    _add_enc_options(commands.add_parser("enc", help=summary, description=summary))

    summary = "compare a Consul agent with its catalog; exits 0 (clean), 2 (findings) or 3 (could not tell)"
    check = commands.add_parser("check-consul", help=summary, description=summary)
    check.set_defaults(command=("check_consul", "check"))
    check.add_argument(
        "--address",
        metavar="URL",
        help="default: CONSUL_HTTP_ADDR, or 127.0.0.1:8500. Token and TLS come from Consul's usual variables",
    )
    check.add_argument("--json", action="store_true")

    summary = "find the hosts that Nova shuns, and other faults; exits 0 (clean), 2 (findings) or 3 (could not tell)"
    _add_openstack_options(commands.add_parser("check-openstack", help=summary, description=summary))
    return top


def _add_openstack_options(check: argparse.ArgumentParser) -> None:
    check.set_defaults(command=("check_openstack", "check"))
    check.add_argument("--cloud", metavar="NAME", help="one in clouds.yaml (default: OS_CLOUD, or the OS_* variables)")
    check.add_argument(
        "--time-limit",
        type=_duration,
        default="2m",
        metavar="TIME",
        help="stop reading after this, and say what was not read (default: %(default)s)",
    )
    check.add_argument(
        "--stuck-after",
        type=_duration,
        default="15m",
        metavar="TIME",
        help="how long a server may take to build or delete (default: %(default)s)",
    )
    check.add_argument("--json", action="store_true")


def _add_local_options(apply: argparse.ArgumentParser) -> None:
    local = apply.add_argument_group("with a SITE.yaml", "These stand in for the server. Each can be repeated.")
    variable = _pair(r"[A-Za-z_][A-Za-z0-9_]*", "NAME=VALUE, with a name of letters, digits and underscores")
    label = _pair(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,62}", "KEY=VALUE, with a key of letters, digits and . _ / - signs")
    local.add_argument("--var", type=variable, action="append", default=[], metavar="NAME=VALUE", help="a variable")
    local.add_argument("--vars", type=Path, action="append", default=[], metavar="FILE", help="some, in YAML or JSON")
    local.add_argument("--label", type=label, action="append", default=[], metavar="KEY=VALUE", help="a host's label")


def _add_enc_options(enc: argparse.ArgumentParser) -> None:
    enc.set_defaults(command=("enc", "classify"))
    enc.add_argument("certname", type=_host_name, metavar="CERTNAME")
    enc.add_argument("--env-file", type=Path, metavar="FILE", help="NAME=VALUE lines that set the TRIMTAB_ variables")
    enc.add_argument(
        "--cache", type=Path, metavar="DIR", help="last good answers, for an outage (default: ~/.cache/trimtab-enc)"
    )


def _add_run_options(run: argparse.ArgumentParser) -> None:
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
    run.add_argument(
        "--dns",
        type=_address_or_off,
        default=argparse.SUPPRESS,  # an address that was given is insisted on, even the usual one
        metavar="HOST:PORT|off",
        help=f"where to serve DNS, with the rights of TRIMTAB_DNS_TOKEN (default: {join_address(*USUAL_DNS)}, if free)",
    )
    run.add_argument(
        "--config-dir",
        type=Path,
        metavar="DIR",
        help="service files, read again when they change; TRIMTAB_SERVICE_TOKEN serves those that name no token",
    )
    run.add_argument("--check", action="store_true", help="only test that this install can start with these options")
    run.add_argument("--enable-script-checks", action="store_true", help="let checks run commands on this host")
    run.add_argument("--enable-local-script-checks", action="store_true", help="the same, for checks in files alone")
    run.add_argument(
        "--allow-plain-http",
        action="store_true",
        help="accept an http:// server beyond loopback, or with --configure or --libvirt",
    )
    run.add_argument("--configure", action="store_true", help="hold this host to its environment's configuration")
    run.add_argument(
        "--environment", type=_line(MAX_NAME), default="", metavar="HINT", help="for the record; the server decides"
    )
    run.add_argument(
        "--watch-consul",
        metavar="URL",
        help="report on this host's Consul agent, with the token and TLS of Consul's usual variables",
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


def _duration(text: str) -> float:
    try:
        seconds = parse_typed_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not seconds:
        raise argparse.ArgumentTypeError("expected a duration above zero")
    return seconds


def _line(longest: int) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if len(text) > longest or not is_one_line(text):
            raise argparse.ArgumentTypeError(f"expected one line of at most {longest} characters")
        return text

    return checked


def _pair(name_pattern: str, rule: str) -> Callable[[str], tuple[str, str]]:
    def checked(text: str) -> tuple[str, str]:
        name, equals, value = text.partition("=")
        if not (equals and re.fullmatch(name_pattern, name) and is_storable(value)):
            raise argparse.ArgumentTypeError(f"expected {rule}")
        return name, value

    return checked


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
