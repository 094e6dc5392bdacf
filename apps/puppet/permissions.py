from apps.access.models import PuppetJob
from apps.core.actor import Actor, Role
from apps.core.errors import Forbidden


def require_job(actor: Actor, job: PuppetJob) -> None:
    if actor.purpose != job and not actor.has(Role.ADMIN):
        raise Forbidden(f'This needs the admin role, or a token made with "puppet": "{job}".')
