from typing import Any

from django import forms

from apps.alerts.models import Route
from apps.core.pages.fields import WordsField
from apps.findings.kinds import Kind


class RouteForm(forms.ModelForm):
    recipients = WordsField(required=False, help_text="Addresses, with commas between.")
    webhook_url = forms.CharField(
        label="Webhook URL",
        required=False,
        empty_value=None,
        widget=forms.TextInput({"autocomplete": "off", "placeholder": "https://hooks.example.org/trimtab"}),
        help_text="Gets a signed JSON post for each alert. It is never shown again.",
    )
    webhook_secret = forms.CharField(
        required=False,
        empty_value=None,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Starts with whsec_. Leave it empty to have one made.",
    )
    renew_secret = forms.BooleanField(label="Make a new webhook secret", required=False)
    remove_webhook = forms.BooleanField(label="Remove the webhook", required=False)
    environments = WordsField(required=False, help_text="Names, with commas between. Leave it empty for all.")
    kinds = forms.MultipleChoiceField(
        choices=Kind.choices, required=False, widget=forms.CheckboxSelectMultiple, help_text="Tick none for all."
    )

    class Meta:
        model = Route
        fields = [
            *("name", "recipients", "webhook_url", "webhook_secret", "renew_secret", "remove_webhook"),
            *("environments", "kinds", "severity", "repeat_seconds", "ceiling", "enabled"),
        ]
        labels = {"repeat_seconds": "Repeat every (seconds)"}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["ceiling"].required = False
        if self.instance.has_webhook:
            for name in ("webhook_url", "webhook_secret"):
                self.fields[name].help_text = "Leave it empty to keep the stored one."
                self.fields[name].widget.attrs["placeholder"] = "Stored, and not shown"
        else:
            del self.fields["renew_secret"], self.fields["remove_webhook"]

    def clean_ceiling(self) -> int:
        return self.cleaned_data["ceiling"] or self.instance.ceiling

    def clean(self) -> dict[str, Any]:
        super().clean()
        values = self.cleaned_data
        if values.get("remove_webhook"):
            values |= {"webhook_url": "", "webhook_secret": None}
        elif values.get("renew_secret") and not values.get("webhook_secret"):
            values["webhook_secret"] = ""
        return values
