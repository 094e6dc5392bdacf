"""`trimtab-agent run`."""

import argparse
import logging
import os
import signal

from trimtab_agent.cli.arguments import USUAL_DNS
from trimtab_agent.runtime import restart
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.shared.credentials import bare_secret


def run(arguments: argparse.Namespace) -> None:
    # Until the daemon takes it over, a reload must not end the process. The imports below take a while.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    program = restart.this_program(arguments.join or "")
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
    file_scripts = arguments.enable_script_checks or arguments.enable_local_script_checks
    options = daemon.Options(
        server=arguments.server,
        data=arguments.data,
        name=arguments.name,
        join=arguments.join or os.environ.get("TRIMTAB_JOIN", ""),
        advertise=arguments.advertise or "",
        http=arguments.http,
        dns=getattr(arguments, "dns", USUAL_DNS),
        dns_required="dns" in arguments,
        dns_token=bare_secret(os.environ.get("TRIMTAB_DNS_TOKEN", "")),
        config=ConfigFolder(config_dir, os.environ.get("TRIMTAB_SERVICE_TOKEN", ""), file_scripts),
        api_scripts=arguments.enable_script_checks,
        allow_plain_http=arguments.allow_plain_http,
        configure=arguments.configure,
        environment_hint=arguments.environment,
        watch_consul=arguments.watch_consul,
        libvirt=arguments.libvirt,
        pool=arguments.pool,
        reserved_memory_mb=arguments.reserved_memory,
        program=program,
    )
    if arguments.check:
        daemon.check(options)
    elif asyncio.run(daemon.run(options)):
        restart.start_again(program)


def _raised_in(record: logging.LogRecord) -> str:
    return type(record.exc_info[1]).__module__ if record.exc_info else ""
