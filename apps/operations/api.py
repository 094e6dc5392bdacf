from datetime import datetime

from django.utils import timezone
from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core.models import Restore
from apps.core.rest.views import Listable, RowSerializer
from apps.operations import actions


class RestoreSerializer(RowSerializer):
    class Meta:
        model = Restore
        fields = ["id", "backup_taken_at", "restored_at", "resumed_at", "resumed_by"]


class RestoreViewSet(Listable):
    """Restores from a backup, newest first. While one has no `resumed_at`, runs, builds and removals are held."""

    queryset = Restore.objects.all()
    serializer_class = RestoreSerializer
    ordering_fields = ["restored_at"]
    performs = {"resume": actions.resume, "approve_zombies": actions.approve_new_zombies}
    locks_itself = ("approve_zombies",)
    checked_at: datetime | None = None

    def subject(self) -> Restore:
        self.checked_at = timezone.now()
        return actions.require_hold()

    @extend_schema(request=None)
    @action(detail=False, methods=["post"])
    def resume(self, request: Request) -> Response:
        """End the hold."""
        return Response(RestoreSerializer(actions.resume(actor=self.actor)).data)

    @extend_schema(request=None, responses=inline_serializer("Done", {"detail": serializers.CharField()}))
    @action(detail=False, methods=["post"], url_path="approve-zombies")
    def approve_zombies(self, request: Request) -> Response:
        """During the hold, approve every service that has become a zombie since the restore."""
        count = actions.approve_new_zombies(actor=self.actor, until=self.checked_at)
        return Response({"detail": f"Approved {count}."})
