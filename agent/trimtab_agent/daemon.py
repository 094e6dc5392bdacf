"""`trimtab-agent run`: wires the runtime and the features, and runs them until told to stop."""

import asyncio
import importlib
import logging
import pkgutil
import signal
import socket
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import aiohttp
from aiohttp import web

from trimtab_agent.runtime import identity as identities
from trimtab_agent.runtime import launch, pulse, restart, status
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.runtime.folder import DataFolder
from trimtab_agent.runtime.link import Link
from trimtab_agent.runtime.poller import Poller, Section
from trimtab_agent.runtime.presence import Joining, Presence
from trimtab_agent.runtime.trust import checked_server_url
from trimtab_agent.runtime.waiting import wait_for
from trimtab_agent.services.dns.port import DnsPort, take_port
from trimtab_agent.services.feature import Services
from trimtab_agent.services.files import ConfigFolder
from trimtab_agent.services.http.connection import Connection
from trimtab_agent.shared.credentials import split_join_secret
from trimtab_agent.system.listening import CannotListen, address_of, listen_tcp

if TYPE_CHECKING:
    from trimtab_agent.config.feature import Configuration
    from trimtab_agent.consul_push import ConsulPush
    from trimtab_agent.hypervisor.feature import Hypervisor
    from trimtab_agent.services.dns.feature import Dns

log = logging.getLogger(__name__)
STATUS_SECONDS = 0.5


@dataclass(frozen=True)
class Options:
    server: str
    data: Path
    name: str | None
    join: str
    advertise: str
    http: tuple[str, int] | None
    dns: tuple[str, int] | None
    dns_required: bool
    dns_token: str
    config: ConfigFolder
    api_scripts: bool
    allow_plain_http: bool
    configure: bool
    environment_hint: str
    watch_consul: str | None
    libvirt: str | None
    pool: Path | None
    reserved_memory_mb: int
    program: restart.Program


def check(options: Options) -> None:
    """Raises unless this install could take over from a running agent. It takes no lock or port, and writes nothing."""
    _server_url(options)
    DataFolder(options.data).read(identities.FILE, identities.Identity)
    modules = ["trimtab_agent.services.dns.feature", "trimtab_agent.services.http2_probes"]
    if options.configure:  # without all of these, no revision could mend the host
        config = importlib.import_module("trimtab_agent.config")
        modules += [each.name for each in pkgutil.walk_packages(config.__path__, f"{config.__name__}.")]
    if options.watch_consul is not None:
        modules.append("trimtab_agent.consul_push")
    if options.libvirt is not None:
        modules.append("trimtab_agent.hypervisor.feature")
        if not options.libvirt.startswith("simulated:"):
            modules.append("trimtab_agent.hypervisor.qemu.driver")
    for name in modules:
        importlib.import_module(name)


def _server_url(options: Options) -> str:
    return checked_server_url(
        options.server,
        pinned=bool(split_join_secret(options.join)[1]),
        allow_plain_http=options.allow_plain_http,
        obeyed_by="--configure" if options.configure else "" if options.libvirt is None else "--libvirt",
    )


async def run(options: Options) -> bool:
    """Returns whether it stopped to make way for a new install."""
    url = _server_url(options)
    folder = DataFolder(options.data)
    folder.own()
    listener = _listen(*options.http) if options.http else None
    dns_port = take_port(options.dns, required=options.dns_required)
    identity = identities.start_run(folder, options.name, can_join=bool(options.join))
    hint, program = options.environment_hint, options.program
    folder.write(
        launch.FILE, launch.Launch(url, options.allow_plain_http, options.configure, hint, identity.run, program)
    )
    restart.mark_as_daemon()
    async with _client() as http, _client(force_close=True) as probe_http:
        link = Link(url, identity, http)
        poller = Poller(link)
        configuration = _configuration(options, link)
        service_files = replace(options.config, managed=configuration.folder.services if configuration else None)
        mask = configuration.mask if configuration else None
        dns_address = address_of(dns_port.sockets[0]) if dns_port.sockets else ""
        services = Services(folder, link, poller, service_files, probe_http, mask, dns_address, options.api_scripts)
        hypervisor = _hypervisor(options, folder, link)
        consul = _consul(options, link)
        dns = _dns(dns_port, options.dns_token, services, identity)
        joining = Joining(options.name or identity.host or socket.gethostname(), options.advertise, options.join)
        presence = Presence(link, folder, joining, {"services": services.syncer})

        stop = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, services.syncer.reload_files)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)

        api = f"http://{address_of(listener)}" if listener else "off"
        sections: list[Section | None] = [
            services.syncer,
            services.copy,
            services.keys,
            configuration,
            hypervisor.orders if hypervisor else None,
        ]
        loops = [
            presence.run(),
            poller.run([section for section in sections if section]),
            *services.loops(),
            *([configuration.run(services.syncer, presence.tried)] if configuration else []),
            *([hypervisor.run()] if hypervisor else []),
            *([consul.run()] if consul else []),
            *([dns.run(presence.tried)] if dns else []),
            _keep_status(folder, link, services, hypervisor, consul, api, dns, dns_port),
            *([_serve(services.app, listener, presence.tried, api)] if listener else []),
            stop.wait(),
        ]
        tasks = [asyncio.create_task(each) for each in loops]
        upgraded = asyncio.create_task(_wait_for_upgrade(configuration, identity.run, program))
        tasks.append(upgraded)
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        if link.welcome:
            await presence.leave()
        for task in ended:
            task.result()
        return upgraded in ended and not stop.is_set()


async def _wait_for_upgrade(configuration: "Configuration | None", start: int, program: restart.Program) -> None:
    if configuration is None:
        await asyncio.Event().wait()
    else:
        from trimtab_agent.config.upgrade import wait_for_restart

        await wait_for_restart(configuration.folder, start, program)


def _configuration(options: Options, link: Link) -> "Configuration | None":
    if not options.configure:
        return None
    from trimtab_agent.config.feature import Configuration

    return Configuration(options.data, link)


def _hypervisor(options: Options, folder: DataFolder, link: Link) -> "Hypervisor | None":
    if options.libvirt is None:
        return None
    from trimtab_agent.hypervisor.choice import choose
    from trimtab_agent.hypervisor.feature import Hypervisor

    driver, pool = choose(options.libvirt, options.pool, folder)
    pool.own()
    return Hypervisor(link, folder, driver, pool, options.reserved_memory_mb)


def _consul(options: Options, link: Link) -> "ConsulPush | None":
    if options.watch_consul is None:
        return None
    from trimtab_agent.consul_push import ConsulPush

    return ConsulPush(link, options.watch_consul)


def _dns(port: DnsPort, token: str, services: Services, identity: identities.Identity) -> "Dns | None":
    if port.sockets is None:
        return None
    from trimtab_agent.services.dns.feature import Dns

    return Dns(*port.sockets, token, services.copy, services.syncer, identity)


def _client(force_close: bool = False) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(limit=0, force_close=force_close)
    no_limit = aiohttp.ClientTimeout()  # each request sets its own
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=no_limit)


def _listen(host: str, port: int) -> socket.socket:
    """Takes the port before joining, so that a taken one does not use up the join token."""
    try:
        return listen_tcp(host, port)
    except CannotListen as error:
        raise CannotRun(f"{error} Choose another with --http, or --http off.") from None


async def _serve(app: web.Application, listener: socket.socket, tried: asyncio.Event, api: str) -> None:
    # Early callers wait in the socket's backlog, rather than be told that the server is away.
    await wait_for(tried, 2)
    runner = web.AppRunner(app, shutdown_timeout=0.2, handler_cancellation=False)
    await runner.setup()
    assert runner.server
    site = await asyncio.get_running_loop().create_server(
        partial(Connection, runner.server), sock=listener, backlog=128
    )
    try:
        log.info("Serving Consul's API on %s.", api)
        await asyncio.Event().wait()
    finally:
        site.close()
        await runner.cleanup()


async def _keep_status(
    folder: DataFolder,
    link: Link,
    services: Services,
    hypervisor: "Hypervisor | None",
    consul: "ConsulPush | None",
    api: str,
    dns: "Dns | None",
    dns_port: DnsPort,
) -> None:
    written, pulse_due = None, 0.0

    def write() -> None:
        nonlocal written, pulse_due
        current = status.Status(
            host=link.identity.host,
            agent_id=str(link.identity.agent_id),
            server=link.url,
            http=api,
            dns=dns.address if dns else "off",
            dns_problem=dns.problem if dns else dns_port.problem,
            connected=link.up.is_set(),
            problem=link.problem,
            services=services.statuses(),
            file_problems=services.file_problems(),
            host_checks=dict(services.host_checks()),
            impairments=services.impairments(),
            server_doubts=link.doubted_since is not None,
            hypervisor=hypervisor.status() if hypervisor else None,
            consul=consul.status if consul else "",
        )
        try:
            if current != written:
                folder.write(status.FILE, current)
                written = current
            if time.monotonic() >= pulse_due:  # it also finds a folder that has turned unwritable on a quiet host
                pulse.beat(folder)
                pulse_due = time.monotonic() + pulse.SECONDS
                services.note_status_write(None)
        except OSError as error:
            services.note_status_write(error)

    try:
        while True:
            write()
            await asyncio.sleep(STATUS_SECONDS)
    finally:
        write()  # so that it holds the reason for a stop
