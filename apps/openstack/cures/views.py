from typing import Any

from django import forms
from django.http import HttpResponse
from django.urls import reverse

from apps.core.pages.editing import EditPage
from apps.openstack.actions import SECRET
from apps.openstack.cures import actions
from apps.openstack.cures.models import BootCredential
from apps.openstack.forms import secret_field
from apps.openstack.models import Cloud


class BootCredentialForm(forms.ModelForm):
    cloud = forms.ModelChoiceField(Cloud.objects.all(), empty_label="Choose one")
    application_credential_secret = secret_field()

    class Meta:
        model = BootCredential
        fields = ["cloud", "application_credential_id", SECRET, "image", "flavor"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.fields["cloud"].disabled = True
            self.fields[SECRET].required = False
            self.fields[SECRET].help_text = "Leave it empty to keep the stored one."


class BootCredentialEdit(EditPage):
    template_name = "openstack/boot_credential_form.html"
    noun = "boot credential"
    section = "openstack-clouds"
    intro = "With it, an operator can have Trimtab boot and delete one tiny server on a host. It is stored encrypted."
    queryset = BootCredential.objects.all()
    form_class = BootCredentialForm
    save_action = actions.save_boot_credential
    action_arguments = (SECRET,)

    def saved(self, row: Any) -> HttpResponse:
        self.row = row  # so that a new one leads back to its cloud too
        return super().saved(row)

    def back_url(self) -> str:
        return self.row.cloud.get_absolute_url() if self.row else reverse(self.section)
