"""Holding a restored server, and letting it go on."""

from datetime import datetime

from django.db.models import Count, Exists, Max, OuterRef, QuerySet, Sum
from django.utils import timezone

from apps.agents.models import HOST_TOPIC
from apps.core import audit, clocks
from apps.core.actor import SYSTEM, Actor, Role
from apps.core.changes import EVERYTHING, for_each_under_lock, raise_index, touch, writing
from apps.core.errors import Conflict
from apps.core.models import Pulse, Restore
from apps.core.questions import digest
from apps.environments.models import HostConfig
from apps.environments.rollouts import progress
from apps.environments.runs import orders
from apps.hypervisors import attempts
from apps.hypervisors.models import Attempt, Instance, Order
from apps.kv.sessions import end_all_after_restore
from apps.services.actions import approve
from apps.services.models import Ruling, Service, Sync

# Nothing records the last index that the lost server issued. One writer at a time cannot commit this often, so the
# clock is ahead of any index, even one that follows an earlier restore.
INDEXES_A_SECOND = 100_000
MAYBE_BUILT = (
    "The server was restored from a backup taken before this was built, so it may have been built since. "
    "If no stray guest has its name, delete it and launch it again."
)


@writing()
def hold(backup_taken_at: datetime) -> Restore:
    now = timezone.now()
    Pulse.objects.all().delete()  # those processes are gone
    Restore.objects.filter(resumed_at=None).update(resumed_at=now, resumed_by="a later restore")
    index = raise_index(int(now.timestamp() * INDEXES_A_SECOND))
    restore = Restore.objects.create(backup_taken_at=backup_taken_at, restored_at=now, index=index)
    for attempt in Attempt.objects.filter(outcome=Attempt.Outcome.BUILDING).exclude(instance=None):
        attempts.cancel(attempt, "The server was restored.")
    for instance in Instance.objects.filter(state__in=[Instance.State.PENDING, Instance.State.BUILDING]):
        instance.become(Instance.State.FAILED, MAYBE_BUILT, hypervisor=None, user_data="")
    end_all_after_restore()
    audit.record(SYSTEM, "server.restore", restore)
    return restore


def require_hold() -> Restore:
    if restore := Restore.holding():
        return restore
    raise Conflict("Nothing is held: this server has not been restored since it was last resumed.")


def new_zombies(restore: Restore) -> QuerySet[Service]:
    """Mostly services whose tokens were made after the backup. One that it has as evicted needs a look of its own."""
    evicted = Ruling.objects.filter(host=OuterRef("host"), name_key=OuterRef("name_key"))
    return Service.objects.in_fleet().filter(~Exists(evicted), sync=Sync.ZOMBIE, sync_since__gt=restore.restored_at)


def mark_zombies(restore: Restore) -> tuple[int, str]:
    """How many new ones there are, and a mark that differs once they are others."""
    found = new_zombies(restore).aggregate(count=Count("pk"), keys=Sum("pk"), newest=Max("sync_since"))
    return found["count"], digest((restore.pk, found))


def approve_new_zombies(*, actor: Actor, until: datetime | None = None) -> int:
    """Those that become zombies after `until`, or while this works, are left: nobody has seen them."""
    actor.require(Role.OPERATOR)
    zombies = new_zombies(require_hold()).filter(sync_since__lte=until or timezone.now())
    count = zombies.count()
    for_each_under_lock(zombies, lambda service: approve(service, actor=actor))
    return count


@writing()
def resume(*, actor: Actor) -> Restore:
    actor.require(Role.ADMIN)
    restore, now = require_hold(), timezone.now()
    restore.resumed_at, restore.resumed_by = now, actor.name
    restore.save()
    # What was held has missed no deadline.
    Order.objects.update(given=clocks.listened())
    clocks.note_break()  # for the canaries and test builds that the backup has in flight
    progress.resume_after(restore)
    orders.order_runs_on(HostConfig.objects.filter(managed=True, host__retired_at=None))
    evicted_on = Ruling.objects.filter(decision=Ruling.Decision.EVICTED).values_list("host", flat=True)
    touch(EVERYTHING, *(f"{HOST_TOPIC}{key}" for key in evicted_on))
    audit.record(actor, "server.resume", restore)
    return restore
