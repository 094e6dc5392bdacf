from typing import IO, Any

from django.db.models import QuerySet
from django.http import QueryDict
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import exceptions, parsers, serializers, status
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core.actor import Role
from apps.core.changes import writing
from apps.core.errors import Conflict
from apps.core.rest.views import Deletable, RowSerializer
from apps.hypervisors.images import actions, upload
from apps.hypervisors.images.filters import ImageFilters
from apps.hypervisors.models import Image
from trimtab_agent.shared.text import quoted

_WHOSE = [OpenApiParameter("tenant", str, description="Whose image of this name. Empty for the published one.")]


class ImageSerializer(RowSerializer):
    tenant: serializers.Field = serializers.SlugRelatedField(slug_field="name", read_only=True, allow_null=True)

    class Meta:
        model = Image
        fields = [
            *("id", "name", "tenant", "description", "ssh_user", "format", "state", "reason"),
            *("size", "virtual_size", "sha256", "created_at", "created_by"),
        ]


class _LeftUnread(parsers.BaseParser):
    """The CSRF check looks into a form's body, and would take in a whole upload before any right is checked."""

    media_type = "multipart/form-data"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        return QueryDict()


@extend_schema_view(retrieve=extend_schema(parameters=_WHOSE), destroy=extend_schema(parameters=_WHOSE))
class ImageViewSet(Deletable):
    """Disks that instances start from: published to all, or private to a tenant."""

    role = Role.TENANT
    queryset = Image.objects.none()
    lookup_field = "name"
    serializer_class = ImageSerializer
    parser_classes = [_LeftUnread]
    filterset_class = ImageFilters
    ordering_fields = ["name", "size", "created_at"]
    delete_action = actions.delete_image

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        """Here `?format=` is a filter, which the framework would take for the name of a renderer."""
        return super().perform_content_negotiation(request, force or "format" in request.query_params)

    def get_queryset(self) -> QuerySet[Image]:
        return self.queryset if getattr(self, "swagger_fake_view", False) else Image.objects.visible_to(self.actor)

    def get_object(self) -> Image:
        name, asked = self.kwargs["name"], self.request.query_params.get("tenant")
        by_owner = {image.owner or "": image for image in self.get_queryset().filter(name=name)}
        if asked is None:
            meant = by_owner.get(self.actor.tenant) or by_owner.get("")
            if not meant and len(by_owner) > 1:
                raise Conflict(
                    f"Several tenants have such an image. Add ?tenant= one of {', '.join(sorted(by_owner))}."
                )
            meant = meant or next(iter(by_owner.values()), None)
        else:
            meant = by_owner.get(asked)
        if meant is None:
            raise exceptions.NotFound(f"There is no image named {quoted(name)}.")
        return meant

    @extend_schema(request=upload.UploadSerializer, responses={201: ImageSerializer})
    def create(self, request: Request) -> Response:
        """Uploads an image. It is `checking` at first, and then `ready`, or `rejected` with a `reason`."""
        image = upload.receive(request._request, actor=self.actor)
        return Response(ImageSerializer(image).data, status.HTTP_201_CREATED)

    @writing()
    def destroy(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        return super().destroy(request, *args, **kwargs)
