"""One run from a manifest on this host, with no server."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from trimtab_agent.config import facts
from trimtab_agent.config.base_run import concluding, enforce, obey_pause
from trimtab_agent.config.engine.setting import Failed, Setting
from trimtab_agent.config.folder import RUN_LOCK, ConfigData
from trimtab_agent.config.plugins import Plugins
from trimtab_agent.config.result import FROM_FILE, Result
from trimtab_agent.runtime.errors import CannotRun
from trimtab_agent.shared.manifest.compiler import Subject, compile_catalog
from trimtab_agent.shared.manifest.problems import MANIFEST, BadRevision
from trimtab_agent.shared.manifest.reader import read_site
from trimtab_agent.shared.resources import CatalogService
from trimtab_agent.system.site_folder import as_on_disk, read_folder

ENVIRONMENT = "local"


class Given(NamedTuple):
    """What a server would know of this host."""

    labels: Mapping[str, str]
    variables: Mapping[str, Any]


def run(folder: ConfigData, manifest: Path, noop: bool, on_wait: Callable[[], None], given: Given) -> Result:
    try:
        manifest.stat()
    except OSError as error:
        raise CannotRun(f"Cannot read {manifest}: {error.strerror}.") from None
    folder.create()
    with folder.locked(RUN_LOCK, on_wait):
        result = Result(trigger=FROM_FILE, environment=ENVIRONMENT, noop=noop)
        with concluding(result):
            try:
                _run(folder, manifest, given, result)
            except BadRevision as error:
                raise Failed("\n".join(as_on_disk(manifest, problem) for problem in error.problems)) from None
    return result


def _run(folder: ConfigData, manifest: Path, given: Given, result: Result) -> None:
    if not result.noop:
        obey_pause(folder)
    files = read_folder(manifest)
    site = read_site(files)
    code = {name: files[f"plugins/{name}"] for name in site.plugins}
    known = facts.gather(Plugins(code))
    resources = compile_catalog(site, Subject(known["hostname"], ENVIRONMENT, given.labels, known, given.variables))
    if manifest.name != MANIFEST:
        resources = tuple(replace(each, origin=as_on_disk(manifest, each.origin)) for each in resources)
    result.resources = len(resources)
    if any(isinstance(each, CatalogService) and not each.absent for each in resources):
        result.warnings.append("A catalog_service is listed only when it comes from the server, which grants it.")
    sources = {hashlib.sha256(content).hexdigest(): content for content in files.values()}
    records, services = folder.local_records, folder.local / "services"
    for path in (records, services):
        path.mkdir(mode=0o700, exist_ok=True)
    setting = Setting(
        records=records,
        backups=folder.backups,
        services=services,
        noop=result.noop,
        fetch=sources.__getitem__,
        call_plugin=Plugins(code, resources).call,
        other_records=folder.records,
    )
    if not result.noop:
        obey_pause(folder)
    enforce(resources, setting, result)
