"""The trimtab command."""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from apps.core import queues
from project.commands import place
from project.commands.errors import CommandFailed
from project.data_folder import data_folder
from trimtab_agent import __version__
from trimtab_agent.shared.addresses import split_address
from trimtab_agent.system.rest_client import CallFailed

MOST_WORKERS = 64


def main() -> int:
    try:
        arguments, rest = _parse()
    except SystemExit as stop:
        if stop.code and sys.argv[1:2] == ["env"] and "plan" in sys.argv[2:]:
            return 1  # argparse's 2 would read as "there are changes"
        raise
    try:
        if arguments.command == "simulate":
            _simulate(arguments)
        elif arguments.command == "env":
            from project.commands import env

            return env.run(arguments)
        elif arguments.command == "secret":
            from project.commands import secret

            return secret.run(arguments)
        elif arguments.command == "place":
            return place.place(arguments)
        else:
            given = arguments.data or ("data-demo" if getattr(arguments, "demo", False) else None)
            _enter_data_folder(given, must_exist=arguments.command in ("backup", "change-key"))
            _run(arguments, rest)
    except (CallFailed, CommandFailed, ImproperlyConfigured) as error:
        print(f"trimtab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parse() -> tuple[argparse.Namespace, list[str]]:
    parser = _parser()
    arguments, rest = parser.parse_known_args()
    if rest and arguments.command != "manage":
        if arguments.command == "secret":  # they may be the value
            parser.error("too many arguments; a secret's value comes from standard input")
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments, rest


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="trimtab", description="The Trimtab server.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    data = argparse.ArgumentParser(add_help=False)
    data.add_argument("--data", metavar="DIR", help="database, keys and queue (default: TRIMTAB_DATA, or ./data)")
    bind = argparse.ArgumentParser(add_help=False, parents=[data])
    bind.add_argument(
        "--bind", type=_address, default="127.0.0.1:8000", metavar="HOST:PORT", help="default: %(default)s"
    )
    workers = partial(_count, most=MOST_WORKERS)
    bind.add_argument(
        "--workers", type=workers, default=1, metavar="N", help="web processes on that port (default: %(default)s)"
    )

    up = commands.add_parser("up", parents=[bind], help="run web, worker, beat and a local agent")
    up.add_argument("--no-agent", action="store_true", help="leave out the local agent")
    up.add_argument("--agent-http", metavar="HOST:PORT|off", help="its API (default: 127.0.0.1:8500, if that is free)")
    up.add_argument("--agent-dns", metavar="HOST:PORT|off", help="its DNS (default: 127.0.0.1:8600, if that is free)")
    up.add_argument("--demo", action="store_true", help="run a small fleet with real faults, in ./data-demo")
    up.add_argument("--libvirt", metavar="URI", help="make the local agent, or the demo's hypervisors, run real guests")
    commands.add_parser("web", parents=[bind], help="run the console and the APIs")
    worker = commands.add_parser("worker", parents=[data], help="run the background jobs")
    worker.add_argument(
        "--queues", type=_queues, default=queues.ALL, metavar="A,B", help=f"default: {','.join(queues.ALL)}"
    )
    commands.add_parser("beat", parents=[data], help="tell the worker when to run them")
    backup = commands.add_parser(
        "backup", parents=[data], help="write database, keys and images to a file, while running"
    )
    backup.add_argument("file", type=Path, metavar="FILE", help="a new file")
    restore = commands.add_parser(
        "restore", parents=[data], help="fill an empty data folder and database from a backup"
    )
    restore.add_argument("file", type=Path, metavar="FILE")
    commands.add_parser("change-key", parents=[data], help="encrypt the database under a new secret key")
    commands.add_parser("manage", parents=[data], add_help=False, allow_abbrev=False, help="run a Django command")

    simulate = commands.add_parser("simulate", help="try the VM scheduler against faults, on a virtual clock")
    what = simulate.add_mutually_exclusive_group(required=True)
    what.add_argument("scenario", nargs="?", metavar="SCENARIO", help="a JSON file, or the name of a shipped one")
    what.add_argument("--list", action="store_true", help="name the shipped scenarios")
    simulate.add_argument("--seeds", type=_count, default=10, metavar="N", help="runs to make (default: %(default)s)")
    simulate.add_argument("--settings", metavar="FILE", help="JSON with the scheduler settings to change")
    simulate.add_argument(
        "--policy", choices=["evidence", "nova", "none"], help="default: all three, or with --json the first"
    )
    simulate.add_argument("--json", action="store_true", help="print every run as JSON")
    _add_place(commands.add_parser("place", help="ask the server at TRIMTAB_URL where an instance would go, and why"))
    _add_env(commands.add_parser("env", help="change an environment on the server at TRIMTAB_URL"))
    _add_secret(commands.add_parser("secret", help="change an environment's secrets on the server at TRIMTAB_URL"))
    return parser


def _rollout_arguments() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("name", metavar="NAME", help="the environment")
    common.add_argument(
        "--wait",
        action="store_true",
        help="follow the rollout; exit 0 once hosts prove it, 3 if it halts or is replaced, 4 if no host can prove it",
    )
    common.add_argument("--timeout", type=_count, metavar="SECONDS", help="wait, but exit 5 after this long")
    return common


def _add_secret(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="COMMAND")
    setting = actions.add_parser("set", parents=[_rollout_arguments()], help="set one from standard input")
    listing = actions.add_parser("list", help="show their keys and dates")
    deleting = actions.add_parser("delete", help="delete one that no revision in use reads")
    for each in (listing, deleting):
        each.add_argument("name", metavar="NAME", help="the environment")
    for each in (setting, deleting):
        each.add_argument("key", metavar="KEY", help="templates read it as secrets.KEY")


def _add_env(parser: argparse.ArgumentParser) -> None:
    common = _rollout_arguments()
    actions = parser.add_subparsers(dest="action", required=True, metavar="COMMAND")
    push = actions.add_parser("push", parents=[common], help="check a folder and roll it out; makes a new environment")
    push.add_argument("folder", type=Path, metavar="FOLDER", help="holds site.yaml, files/ and plugins/")
    push.add_argument("-m", "--message", default="", help="a line for the history")
    plan = actions.add_parser("plan", help="show what a push would change; exits 0 (nothing), 2 (changes) or 1 (fault)")
    plan.add_argument("name", metavar="NAME", help="the environment")
    plan.add_argument("folder", type=Path, metavar="FOLDER", help="holds site.yaml, files/ and plugins/")
    plan.add_argument("--json", action="store_true", help="print it as JSON, which names every host")
    promote = actions.add_parser("promote", parents=[common], help="roll out a revision from any environment's history")
    promote.add_argument("revision", metavar="REVISION", help="its ID, or at least the first 7 characters")
    rollback = actions.add_parser(
        "rollback", parents=[common], help="go back to the last other revision that completed"
    )
    rollback.add_argument(
        "--from", dest="leaving", metavar="REVISION", help="do nothing unless the environment has this one"
    )


def _add_place(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE")
    parser.add_argument("--vcpus", type=int, default=1, metavar="N", help="default: %(default)s")
    parser.add_argument("--memory-mb", type=int, default=1024, metavar="N", help="default: %(default)s")
    parser.add_argument("--disk-gb", type=int, metavar="N", help="default: the image's size")
    parser.add_argument("--host", metavar="NAME", help="also say why not on this hypervisor")
    parser.add_argument("--label", action="append", default=[], metavar="KEY=VALUE")
    for name in place.NAMED_OPTIONS:
        parser.add_argument(f"--{name.replace('_', '-')}", metavar="NAME")
    parser.add_argument("--json", action="store_true")


def _count(text: str, most: int = 999_999) -> int:
    if not text.isdecimal() or len(text) > 6 or not 1 <= int(text) <= most:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 to {most}")
    return int(text)


def _queues(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in queues.ALL:
            raise argparse.ArgumentTypeError(f"{name!r} is not a queue. They are {', '.join(queues.ALL)}.")
    return names


def _address(text: str) -> tuple[str, int]:
    try:
        return split_address(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _enter_data_folder(given: str | None, must_exist: bool) -> None:
    if given:
        os.environ["TRIMTAB_DATA"] = given
    folder = data_folder()
    os.environ |= {"TRIMTAB_DATA": str(folder), "DJANGO_SETTINGS_MODULE": "project.settings"}
    os.umask(0o077)
    if must_exist and not folder.exists():
        raise CommandFailed(f"{folder} does not exist. Name the server's folder with --data.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CommandFailed(f"Cannot use {folder} as the data folder: {error.strerror}.") from None
    if not os.access(folder, os.W_OK):
        raise CommandFailed(f"Cannot use {folder} as the data folder: it is not writable.")


def _simulate(arguments: argparse.Namespace) -> None:
    from project.commands import simulate

    if arguments.list:
        simulate.list_scenarios()
    else:
        scenario = simulate.load(arguments.scenario, arguments.settings)
        simulate.report(scenario, arguments.seeds, arguments.policy, as_json=arguments.json)


def _run(arguments: argparse.Namespace, rest: list[str]) -> None:
    # Imported here so that --help is quick.
    from django.core.management import execute_from_command_line

    from project.commands import processes

    match arguments.command:
        case "up":
            from project.commands import up

            host, port = arguments.bind
            up.up(
                host,
                port,
                workers=arguments.workers,
                agent_http=arguments.agent_http,
                agent_dns=arguments.agent_dns,
                with_agent=not arguments.no_agent,
                demo=arguments.demo,
                libvirt=arguments.libvirt,
            )
        case "web":
            from project.commands.web import run_web

            host, port = arguments.bind
            run_web(host, port, arguments.workers)
        case "worker":
            processes.run_worker(arguments.queues)
        case "beat":
            processes.run_beat()
        case "backup":
            from project.backups.writing import back_up

            print(*back_up(arguments.file), sep="\n")
        case "restore":
            from project.backups.restoring import restore

            print(*restore(arguments.file), sep="\n")
        case "change-key":
            from project.commands.keys import change_key

            print(*change_key(), sep="\n")
        case "manage":
            processes.set_up()
            execute_from_command_line(["trimtab manage", *rest])
