from typing import Any

from django import forms

from apps.agents.models import Environment, Host, JoinToken
from apps.core.pages.fields import LabelsField, MomentField, WordsField, from_now


class HostForm(forms.ModelForm):
    pin = forms.ModelChoiceField(
        Environment.objects.all(), required=False, label="Environment", empty_label="Not pinned: rules decide"
    )
    labels = LabelsField()
    aliases = WordsField(
        required=False, help_text="Its Consul node name or Puppet certname, where they differ, with commas between."
    )
    field_order = ["pin", "labels", "aliases"]

    class Meta:
        model = Host
        fields = ["labels"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["pin"] = self.instance.environment if self.instance.pinned else None
        self.initial["aliases"] = self.instance.alias_names


class JoinTokenForm(forms.ModelForm):
    environment = forms.ChoiceField(
        choices=lambda: [("", "Not pinned: rules decide"), *Environment.objects.values_list("name", "name")],
        required=False,
    )
    labels = LabelsField(help_text="Given to hosts that join with it. One key=value a line.")
    expires_at = MomentField(label="Expires (UTC)", initial=from_now(days=1))
    field_order = ["description", "environment"]

    class Meta:
        model = JoinToken
        fields = ["description", "name", "labels", "hypervisor", "max_uses", "expires_at"]
        labels = {"name": "Host name", "max_uses": "How many hosts may join with it"}
