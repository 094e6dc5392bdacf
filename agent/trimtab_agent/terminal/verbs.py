"""Declares each verb. Its work is `run(arguments) -> int` in the module of its name, which loads only when used."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from trimtab_agent import __version__
from trimtab_agent.terminal.parsing import Parser, count, label, row_id, seconds

CANNOT_TELL = 3
PLACE_NAMES = ("name", "tenant", "environment", "network", "bridge", "affinity", "anti_affinity")
_OPERATOR = "the operator role"
_DEPLOYER = "the admin role or a token that may deploy there"
Declaration = Callable[[Parser], None]
VERBS: dict[str, tuple[Declaration, dict[str, Any]]] = {}


def verb(name: str, **options: Any) -> Callable[[Declaration], None]:
    """Marks the function that adds a verb's arguments. The options are `help` and those of `Parser`."""
    return lambda declare: VERBS.update({name: (declare, options)})


def parser(description: str) -> tuple[Parser, "argparse._SubParsersAction[Parser]"]:
    """With its list of verbs, to which the server adds its own."""
    whole = Parser(prog="trimtab", description=description)
    whole.add_argument("--version", action="version", version=__version__)
    commands = whole.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (declare, options) in VERBS.items():
        declare(commands.add_parser(name, **options))
    return whole, commands


def _add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")


def _add_selectors(parser: Parser) -> None:
    parser.add_argument("--environment", default="", metavar="NAME", help="only its hosts")
    parser.add_argument(
        "--label", type=label, action="append", default=[], metavar="KEY=VALUE", help="only hosts that have it"
    )


def _add_term(parser: Parser) -> None:
    parser.add_argument(
        "--for", dest="seconds", type=seconds, default="2h", metavar="TIME", help="30m, 4h or 2d (default: %(default)s)"
    )
    parser.add_argument("--reason", default="", metavar="TEXT", help="for the next person")


@verb("status", help="show what is wrong, worst first, with cause and cure", misuse=CANNOT_TELL, fault=CANNOT_TELL)
def _status(parser: Parser) -> None:
    parser.epilog = "Exits 0 when all is well, 1 on warnings, 2 on anything critical, and 3 when it cannot tell."
    parser.add_argument("--host", default="", metavar="PATTERN", help="only these hosts: a name, or such as 'web-*'")
    _add_selectors(parser)
    parser.add_argument("--all", action="store_true", help="show every cause, and not only the worst")
    parser.add_argument("--skip-quiet", action="store_true", help="leave out what is muted, silenced or in maintenance")
    parser.add_argument(
        "--timeout", type=count, default=20, metavar="SECONDS", help="to wait for the server (default: %(default)s)"
    )
    _add_json(parser)


@verb("host", help="show a host: what is wrong there, its services and its timeline")
def _host(parser: Parser) -> None:
    parser.add_argument("name", metavar="NAME")
    events = partial(count, most=1000)
    parser.add_argument("-n", "--events", type=events, default=15, metavar="N", help="to show (default: %(default)s)")
    _add_json(parser)


@verb("ack", help="acknowledge a cause: say that you are on it, which stops reminders", needs=_OPERATOR)
def _ack(parser: Parser) -> None:
    parser.add_argument("ids", type=row_id, nargs="+", metavar="ID", help="of any of its findings, as status shows")
    _add_json(parser)


@verb("cure", help="press one of a finding's buttons, such as Approve or Evict", needs=f"at least {_OPERATOR}")
def _cure(parser: Parser) -> None:
    parser.add_argument("id", type=row_id, metavar="ID", help="of the finding, as status shows")
    parser.add_argument("action", metavar="ACTION", help="as status shows: approve, evict, run-now, ...")
    _add_json(parser)


@verb("silence", help="hold back alerts for a while, list what is held back, or end that")
def _silence(parser: Parser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="COMMAND")
    add = actions.add_parser("add", help="hold back the alerts of hosts that match all that is given", needs=_OPERATOR)
    add.add_argument("host", nargs="?", default="", metavar="HOST", help="a name, or a pattern such as 'web-*'")
    _add_selectors(add)
    add.add_argument("--kind", default="", metavar="KIND", help="only findings of this kind, such as check.failing")
    _add_term(add)
    add.add_argument("--force", action="store_true", help="add it even if it matches no host yet")
    listing = actions.add_parser("list", help="show those in force")
    end = actions.add_parser("end", help="end one now", needs=_OPERATOR)
    end.add_argument("id", type=row_id, metavar="ID")
    for each in (add, listing, end):
        _add_json(each)


@verb("maintenance", help="take a host out of service for a while, or put it back")
def _maintenance(parser: Parser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="COMMAND")
    start = actions.add_parser(
        "start", help="take it out of discovery and placement, and hold its runs and alerts", needs=_OPERATOR
    )
    _add_term(start)
    for each in (start, actions.add_parser("end", help="put it back now", needs=_OPERATOR)):
        each.add_argument("name", metavar="HOST")
        _add_json(each)


def _rollout_arguments() -> Parser:
    common = Parser(add_help=False)
    common.add_argument("name", metavar="NAME", help="the environment")
    common.add_argument(
        "--wait",
        action="store_true",
        help="follow the rollout; exit 0 once hosts prove it, 3 if it halts or is replaced, 4 if no host can prove it",
    )
    common.add_argument("--timeout", type=count, metavar="SECONDS", help="wait, but exit 5 after this long")
    _add_json(common)
    return common


@verb("secret", help="change an environment's secrets")
def _secret(parser: Parser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="COMMAND")
    setting = actions.add_parser(
        "set", parents=[_rollout_arguments()], help="set one from standard input", needs=_DEPLOYER
    )
    listing = actions.add_parser("list", help="show their keys and dates")
    deleting = actions.add_parser("delete", help="delete one that no revision in use reads", needs=_DEPLOYER)
    for each in (listing, deleting):
        each.add_argument("name", metavar="NAME", help="the environment")
        _add_json(each)
    for each in (setting, deleting):
        each.add_argument("key", metavar="KEY", help="templates read it as secrets.KEY")


@verb("env", help="push, plan, promote or roll back an environment")
def _env(parser: Parser) -> None:
    common = _rollout_arguments()
    actions = parser.add_subparsers(dest="action", required=True, metavar="COMMAND")
    push = actions.add_parser(
        "push", parents=[common], help="check a folder and roll it out; makes a new environment", needs=_DEPLOYER
    )
    push.add_argument("folder", type=Path, metavar="FOLDER", help="holds site.yaml, files/ and plugins/")
    push.add_argument("-m", "--message", default="", help="a line for the history")
    plan = actions.add_parser(
        "plan", help="show what a push would change; exits 0 (nothing), 2 (changes) or 1 (fault)", misuse=1
    )
    plan.add_argument("name", metavar="NAME", help="the environment")
    plan.add_argument("folder", type=Path, metavar="FOLDER", help="holds site.yaml, files/ and plugins/")
    plan.add_argument("--json", action="store_true", help="print it as JSON, which names every host")
    promote = actions.add_parser(
        "promote", parents=[common], help="roll out a revision from any environment's history", needs=_DEPLOYER
    )
    promote.add_argument("revision", metavar="REVISION", help="its ID, or at least the first 7 characters")
    rollback = actions.add_parser(
        "rollback", parents=[common], help="go back to the last other revision that completed", needs=_DEPLOYER
    )
    rollback.add_argument(
        "--from", dest="leaving", metavar="REVISION", help="do nothing unless the environment has this one"
    )


@verb("place", help="ask where an instance would go, and why")
def _place(parser: Parser) -> None:
    parser.add_argument("image", metavar="IMAGE")
    parser.add_argument("--vcpus", type=int, default=1, metavar="N", help="default: %(default)s")
    parser.add_argument("--memory-mb", type=int, default=1024, metavar="N", help="default: %(default)s")
    parser.add_argument("--disk-gb", type=int, metavar="N", help="default: the image's size")
    parser.add_argument("--host", metavar="NAME", help="also say why not on this hypervisor")
    parser.add_argument("--label", action="append", default=[], metavar="KEY=VALUE")
    for name in PLACE_NAMES:
        parser.add_argument(f"--{name.replace('_', '-')}", metavar="NAME")
    parser.add_argument("--json", action="store_true")


@verb("export", help="write the server's settings as YAML, with no secret")
def _export(parser: Parser) -> None:
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="such as alert_routes; default: all")
    parser.add_argument("--json", action="store_true", help="write JSON, which apply also reads")


@verb("apply", help="apply a file of settings, whole or not at all", misuse=1)
def _apply(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="as export writes it; - is standard input")
    parser.add_argument(
        "--plan", action="store_true", help="only show what would change; exits 0 (nothing), 2 (changes) or 1 (fault)"
    )
    parser.add_argument("--prune", action="store_true", help="also remove what the file's sections lack")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON")


@verb("import-consul", help="copy a Consul's policies, roles, tokens, keys and external nodes", misuse=1)
def _import_consul(parser: Parser) -> None:
    parser.epilog = (
        "It only reads Consul, with the token in CONSUL_HTTP_TOKEN and Consul's usual TLS variables. "
        "Exits 0 when done, 1 on a fault, and 3 if something is left that needs a cure, --prefer or --prune."
    )
    parser.add_argument("--address", metavar="URL", help="of a Consul agent (default: CONSUL_HTTP_ADDR)")
    parser.add_argument(
        "--plan", action="store_true", help="only show what would change; exits 0 (nothing), 2 (work left) or 1 (fault)"
    )
    parser.add_argument("--prune", action="store_true", help="also delete what was copied and has since left Consul")
    parser.add_argument("--prefer", choices=("consul", "trimtab"), help="whose to keep of what was changed in Trimtab")
    parser.add_argument("--keys", metavar="PREFIX", help="copy only the keys that begin so, and nothing else")
    parser.add_argument("--json", action="store_true", help="print the outcome as JSON, which names everything")
