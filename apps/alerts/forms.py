from typing import Any

from django import forms

from apps.alerts.models import Route
from apps.core.pages.fields import LabelsField, WordsField
from apps.findings.kinds import Kind


class RouteForm(forms.ModelForm):
    recipients = WordsField(required=False, help_text="Addresses, with commas between.")
    webhook_url = forms.CharField(
        label="Webhook URL",
        required=False,
        empty_value=None,
        widget=forms.TextInput({"autocomplete": "off", "placeholder": "https://hooks.example.org/trimtab"}),
        help_text="Slack's webhook URL, PagerDuty's https://events.pagerduty.com/v2/enqueue, Alertmanager's "
        "http://HOST:9093/api/v2/alerts, or your own. It is never shown again.",
    )
    webhook_secret = forms.CharField(
        required=False,
        empty_value=None,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Only for Trimtab's own format. Starts with whsec_. Leave it empty to have one made.",
    )
    routing_key = forms.CharField(
        required=False,
        empty_value=None,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Only for PagerDuty: the Integration Key of a service's Events API v2 integration.",
    )
    renew_secret = forms.BooleanField(label="Make a new webhook secret", required=False)
    remove_webhook = forms.BooleanField(label="Remove the webhook", required=False)
    environments = WordsField(required=False, help_text="Names, with commas between. Leave it empty for all.")
    labels = LabelsField(
        label="Hosts' labels", help_text="One key=value a line. One of a finding's hosts must have them all."
    )
    services = WordsField(required=False, help_text="Names, with commas between. Leave it empty for all findings.")
    kinds = forms.MultipleChoiceField(
        choices=Kind.choices, required=False, widget=forms.CheckboxSelectMultiple, help_text="Tick none for all."
    )

    class Meta:
        model = Route
        fields = [
            *("name", "recipients", "webhook_format", "webhook_url", "routing_key", "webhook_secret"),
            *("renew_secret", "remove_webhook", "environments", "labels", "services"),
            *("kinds", "severity", "repeat_seconds", "ceiling", "enabled"),
        ]
        labels = {"repeat_seconds": "Repeat every (seconds)"}
        help_texts = {
            "ceiling": "At most this many alerts in 10 minutes. Any more come as a digest, once a minute. "
            "PagerDuty and Alertmanager get every cause by itself."
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["ceiling"].required = self.fields["webhook_format"].required = False
        for name in ("webhook_url", "webhook_secret", "routing_key"):
            if getattr(self.instance, f"sealed_{name}"):
                self.fields[name].help_text = "Leave it empty to keep the stored one."
                self.fields[name].widget.attrs["placeholder"] = "Stored, and not shown"
        if not self.instance.sealed_webhook_secret:
            del self.fields["renew_secret"]
        if not self.instance.has_webhook:
            del self.fields["remove_webhook"]

    def clean_webhook_format(self) -> str:
        return self.cleaned_data["webhook_format"] or self.instance.webhook_format

    def clean_ceiling(self) -> int:
        return self.cleaned_data["ceiling"] or self.instance.ceiling

    def clean(self) -> dict[str, Any]:
        super().clean()
        values = self.cleaned_data
        if values.get("remove_webhook"):
            values |= {"webhook_url": "", "webhook_secret": None, "routing_key": None}
        elif values.get("renew_secret") and not values.get("webhook_secret"):
            values["webhook_secret"] = ""
        return values
