from typing import Any

from django import forms
from django.conf import settings

from apps.access.models import Tenant
from apps.core.actor import Actor, Role
from apps.hypervisors.images import actions
from apps.hypervisors.images.sizes import in_units
from apps.hypervisors.models import Image
from apps.hypervisors.models.images import SSH_USER_HELP


class UploadForm(forms.Form):
    """Only drawn: the page's script sends it to the API, which judges it."""

    file = forms.FileField()
    name = forms.CharField(max_length=128, help_text="Such as debian-12.5.")
    format = forms.ChoiceField(choices=Image.Format.choices)
    tenant = forms.ModelChoiceField(
        Tenant.objects.all(), to_field_name="name", required=False, label="Private to", empty_label="Nobody: publish it"
    )
    description = forms.CharField(max_length=256, required=False)
    ssh_user = forms.CharField(label="SSH user", max_length=32, required=False, help_text=SSH_USER_HELP)
    sha256 = forms.CharField(
        label="SHA-256", required=False, help_text="Optional. The upload is refused if the file's differs."
    )

    def __init__(self, actor: Actor, **options: Any) -> None:
        super().__init__(**options)
        most, limited_by = settings.MAX_IMAGE_BYTES, "this server's limit"
        if actor.role == Role.TENANT:
            del self.fields["tenant"]
        if (tenant := actions.owner_for(actor)) and (left := actions.quota_left(tenant)) is not None and left < most:
            most, limited_by = left, f"what is left of the quota of {tenant}"
        self.fields["file"].help_text = f"Up to {in_units(most)}, which is {limited_by}."
        self.fields["file"].widget.attrs["data-most-bytes"] = most
