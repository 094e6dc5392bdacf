from typing import Any

from django import forms

from apps.consul.models import Cluster
from apps.core.pages.fields import WordsField


class _LinesField(WordsField):
    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value


class ClusterForm(forms.ModelForm):
    token = forms.CharField(
        required=False,
        empty_value=None,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text='With read on node_prefix "", service_prefix "" and agent_prefix "". It is never shown again.',
    )
    agent_urls = _LinesField(
        label="Agent URLs",
        required=False,
        widget=forms.Textarea({"rows": 3, "class": "code", "placeholder": "http://10.0.0.5:8500"}),
        help_text="One a line. Only an agent's own API shows its zombies.",
    )

    class Meta:
        model = Cluster
        fields = ["name", "url", "token", "agent_urls", "agent_port", "ca_certificate", "tls_server_name"]
        widgets = {
            "url": forms.TextInput({"placeholder": "https://consul.example.org:8501"}),
            "ca_certificate": forms.Textarea({"rows": 3, "class": "code"}),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.sealed_token:
            self.fields["token"].help_text = "Leave it empty to keep the stored one. A new address needs it again."
