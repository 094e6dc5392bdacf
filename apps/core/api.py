from apps.core.actor import Role
from apps.core.filters import AuditFilters
from apps.core.models import AuditEntry
from apps.core.rest.views import Readable, RowSerializer


class AuditEntrySerializer(RowSerializer):
    class Meta:
        model = AuditEntry
        fields = ["id", "at", "actor_kind", "actor", "action", "target", "host", "detail"]


class AuditViewSet(Readable):
    """Every change that a person or a token has made, newest first."""

    role = Role.OPERATOR
    queryset = AuditEntry.objects.all()
    serializer_class = AuditEntrySerializer
    filterset_class = AuditFilters
    ordering_fields = ["at"]
