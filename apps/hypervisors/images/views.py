from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.urls import reverse
from django.utils.http import urlencode

from apps.core.actor import Role
from apps.core.pages.base import Page
from apps.core.pages.cells import Badge, Button, Prose
from apps.core.pages.lists import BulkAction, Column, ListPage, NewLink
from apps.hypervisors.images import actions
from apps.hypervisors.images.filters import ImageFilters
from apps.hypervisors.images.forms import UploadForm
from apps.hypervisors.images.sizes import in_units
from apps.hypervisors.models import Image


class ImageList(ListPage):
    title = "Images"
    section = "images"
    role = Role.TENANT
    intro = "Disks that instances start from. Each is checked before a guest may use it."
    filters = ImageFilters
    columns = [
        Column("Image", lambda image: image.name, "name"),
        Column("Private to", lambda image: image.tenant or "(published)", "tenant__name"),
        Column("State", lambda image: Badge(image.state), "state"),
        Column("Notes", lambda image: Prose(image.reason or image.description)),
        Column("Format", lambda image: image.format, "format"),
        Column("File", lambda image: in_units(image.size), "size"),
        Column("Disk", lambda image: in_units(image.virtual_size) if image.virtual_size else "", "virtual_size"),
        Column("Uploaded", lambda image: image.created_at, "created_at"),
    ]
    bulk_actions = [BulkAction("Delete", actions.delete_image, Role.OPERATOR, "Delete these images?")]
    empty = "No image has been uploaded yet."

    @property
    def new(self) -> NewLink | None:  # type: ignore[override]
        return NewLink("Upload an image", "image-new", Role.TENANT) if actions.may_upload(self.actor) else None

    @property
    def hint_role(self) -> str:  # type: ignore[override]
        return Role.TENANT if actions.may_upload(self.actor) else Role.OPERATOR

    @property
    def empty_command(self) -> str:  # type: ignore[override]
        url = settings.PUBLIC_URL + reverse("api:image-list")
        return f'curl -H "Authorization: Bearer $TOKEN" -F name=debian-12 -F format=qcow2 -F file=@disk.qcow2 {url}'

    def rows(self) -> QuerySet:
        return Image.objects.visible_to(self.actor)

    def buttons(self, row: Image) -> list[Button]:
        url = f"{reverse('api:image-detail', args=[row.name])}?{urlencode({'tenant': row.owner or ''})}"
        role = Role.TENANT if row.owner == self.actor.tenant else Role.OPERATOR
        return [Button("Delete", url, role, f"Delete the image {row}?", "delete").about(row.pk)]


class ImageUpload(Page):
    template_name = "hypervisors/image_upload.html"
    title = "Upload an image"
    section = "images"
    role = Role.TENANT

    def get_context_data(self, **kwargs: Any) -> dict[str, Any]:
        actions.require_uploader(self.actor)
        return super().get_context_data(form=UploadForm(self.actor))
