"""The verbs of the trimtab command that need the server's package."""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from apps.core import queues
from project.data_folder import data_folder
from trimtab_agent.shared.addresses import split_address
from trimtab_agent.terminal import verbs
from trimtab_agent.terminal.errors import CommandFailed
from trimtab_agent.terminal.parsing import Parser, count

MOST_WORKERS = 64


def main() -> int:
    arguments, rest = _parse()
    try:
        if arguments.command == "simulate":
            _simulate(arguments)
        else:
            given = arguments.data or ("data-demo" if getattr(arguments, "demo", False) else None)
            _enter_data_folder(given, must_exist=arguments.command in ("backup", "change-key"))
            _run(arguments, rest)
    except (CommandFailed, ImproperlyConfigured) as error:
        print(f"trimtab: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parse() -> tuple[argparse.Namespace, list[str]]:
    parser = _parser()
    arguments, rest = parser.parse_known_args()
    if rest and arguments.command != "manage":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return arguments, rest


def _parser() -> argparse.ArgumentParser:
    parser, commands = verbs.parser("The Trimtab server, and the verbs that call the one at TRIMTAB_URL.")
    data = Parser(add_help=False)
    data.add_argument("--data", metavar="DIR", help="database, keys and queue (default: TRIMTAB_DATA, or ./data)")
    bind = Parser(add_help=False, parents=[data])
    bind.add_argument(
        "--bind", type=_address, default="127.0.0.1:8000", metavar="HOST:PORT", help="default: %(default)s"
    )
    workers = partial(count, most=MOST_WORKERS)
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
    simulate.add_argument("--seeds", type=count, default=10, metavar="N", help="runs to make (default: %(default)s)")
    simulate.add_argument("--settings", metavar="FILE", help="JSON with the scheduler settings to change")
    simulate.add_argument(
        "--policy", choices=["evidence", "nova", "none"], help="default: all three, or with --json the first"
    )
    simulate.add_argument("--json", action="store_true", help="print every run as JSON")
    return parser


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
