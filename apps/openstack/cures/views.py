from typing import Any

from django import forms
from django.urls import reverse

from apps.core.pages.editing import EditPage
from apps.openstack.actions import SECRET
from apps.openstack.cures import actions
from apps.openstack.cures.models import BootCredential
from apps.openstack.forms import secret_field


class BootCredentialForm(forms.ModelForm):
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

    def back_url(self) -> str:
        return self.row.cloud.get_absolute_url() if self.row else reverse(self.section)
