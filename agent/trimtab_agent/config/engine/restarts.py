"""The changes that a service cannot take up by a reload."""

import re

from trimtab_agent.shared.resources import Directory, File, Line, Link, Package, Resource, Service

_UNIT_FOLDERS = re.compile(r"(/etc|/run|/lib|/usr/lib|/usr/local/lib)/systemd/system(/|$)")


def is_unit_file(resource: Resource) -> bool:
    """Or a drop-in, or a directory of them."""
    return isinstance(resource, File | Directory | Line | Link) and bool(_UNIT_FOLDERS.match(resource.path))


def calls_for_restart(trigger: Resource) -> bool:
    return isinstance(trigger, Package) or is_unit_file(trigger)


def restart_key(service: Service) -> str:
    """Owed beside the service's own key, so that a later run still knows that a reload will not do."""
    return f"{service.key} restart"
