import django_filters
from django.db.models import Exists, OuterRef, Q, QuerySet
from rest_framework import serializers

from apps.core.filters import SearchableFilters, containing
from apps.core.rest.views import Deletable, RowSerializer
from apps.services.external import actions
from apps.services.external.models import ExternalCheck, ExternalNode, ExternalService
from apps.services.serializers import NamedPortSerializer, TaggedAddressSerializer

_STATUS = "unchecked, unless a check was registered as warning or critical. Trimtab runs none. Or unlisted: see host."


class ExternalNodeFilters(SearchableFilters):
    search_fields = ("name", "address", "meta__as_shown")
    service = django_filters.CharFilter(method="with_service", help_text="The name of a service that it has.")

    def with_service(self, nodes: QuerySet, _name: str, service: str) -> QuerySet:
        return nodes.filter(_having(Q(name_key=service.lower())))

    def search(self, rows: QuerySet, _name: str, text: str) -> QuerySet:
        """Also in the names of a node's services."""
        for word in text.split():
            own = Q(*(containing(word, field) for field in self.search_fields), _connector=Q.OR)
            rows = rows.filter(own | Q(_having(containing(word, "name_key"))))
        return rows


def _having(condition: Q) -> Exists:
    return Exists(ExternalService.objects.filter(condition, node=OuterRef("pk")))


class ExternalCheckSerializer(RowSerializer):
    id = serializers.CharField(source="check_id")
    registered_status = serializers.CharField(source="status")

    class Meta:
        model = ExternalCheck
        fields = ["id", "name", "type", "registered_status", "registered_at", "output", "notes"]


class ExternalServiceSerializer(RowSerializer):
    id = serializers.CharField(source="service_id")
    name = serializers.CharField()
    status = serializers.CharField(help_text=_STATUS)
    address = serializers.CharField(source="service.address")
    port = serializers.IntegerField(source="service.port")
    tags = serializers.ListField(source="service.tags", child=serializers.CharField())
    meta = serializers.DictField(source="service.meta", child=serializers.CharField())
    tagged_addresses = serializers.DictField(source="service.tagged_addresses", child=TaggedAddressSerializer())
    ports = NamedPortSerializer(source="service.ports", many=True)
    environment = serializers.CharField(help_text="Whose templates are given it. Empty for none.")
    checks = ExternalCheckSerializer(source="own_checks", many=True)

    class Meta:
        model = ExternalService
        fields = [
            *("id", "name", "status", "address", "port", "tags", "meta"),
            *("tagged_addresses", "ports", "environment", "checks"),
        ]


class ExternalNodeSerializer(RowSerializer):
    status = serializers.CharField(help_text=_STATUS)
    environment = serializers.CharField()
    tagged_addresses = serializers.DictField(child=serializers.CharField())
    meta = serializers.DictField(child=serializers.CharField())
    host = serializers.CharField(allow_null=True, help_text="Whose agent took it over, and lacks these services.")
    checks = ExternalCheckSerializer(source="checks_of", many=True)
    services = ExternalServiceSerializer(many=True)

    class Meta:
        model = ExternalNode
        fields = [
            *("name", "node_id", "status", "address", "tagged_addresses", "meta", "environment"),
            *("registered_at", "registered_by", "host", "checks", "services"),
        ]


class ExternalNodeViewSet(Deletable):
    """Nodes with no agent, which /v1/catalog/register writes. Trimtab does not check them."""

    queryset = ExternalNode.objects.whole()
    lookup_field = "name"
    serializer_class = ExternalNodeSerializer
    filterset_class = ExternalNodeFilters
    ordering_fields = ["name", "registered_at"]
    delete_action = actions.remove
