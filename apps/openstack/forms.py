from typing import Any

from django import forms

from apps.openstack.actions import SECRET
from apps.openstack.models import Cloud


def secret_field() -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": "new-password"})
    return forms.CharField(empty_value=None, widget=widget, help_text="It is never shown again.")


class CloudForm(forms.ModelForm):
    application_credential_secret = secret_field()

    class Meta:
        model = Cloud
        fields = ["name", "auth_url", "application_credential_id", SECRET, "region", "interface", "ca_certificate"]
        widgets = {
            "auth_url": forms.TextInput({"placeholder": "https://keystone.example.org:5000/v3"}),
            "ca_certificate": forms.Textarea({"rows": 3, "class": "code"}),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            self.fields["name"].disabled = True
            self.fields[SECRET].required = False
            self.fields[SECRET].help_text = "Leave it empty to keep the stored one. A new address or CA needs it again."
