"""What the banner of a restored server shows."""

from typing import Any

from django.urls import reverse

from apps.core.actor import Role
from apps.core.models import Restore
from apps.core.pages.cells import Button
from apps.operations.actions import mark_zombies

_WARNING = (
    "Resume? Every host then gets its environment's newest revision, which undoes any push that the backup lacks. "
    "Push those again first."
)


def restore_hold() -> dict[str, Any]:
    if not (restore := Restore.holding()):
        return {}
    offered = [Button("Resume", reverse("api:restore-resume"), Role.ADMIN, _WARNING).about(restore.pk)]
    count, mark = mark_zombies(restore)
    if count:
        warning = "Approve every service that has become a zombie since the restore, whatever its token?"
        url = reverse("api:restore-approve-zombies")
        offered.insert(0, Button(f"Approve new zombies ({count})", url, Role.OPERATOR, warning).about(mark))
    return {"restore": restore, "offered": offered}
