from django import forms

from apps.alerts.models import Route
from apps.core.pages.editing import WordsField
from apps.findings.kinds import Kind


class RouteForm(forms.ModelForm):
    recipients = WordsField(help_text="Addresses, with commas between.")
    environments = WordsField(required=False, help_text="Names, with commas between. Leave it empty for all.")
    kinds = forms.MultipleChoiceField(
        choices=Kind.choices, required=False, widget=forms.CheckboxSelectMultiple, help_text="Tick none for all."
    )

    class Meta:
        model = Route
        fields = ["name", "recipients", "environments", "kinds", "severity", "repeat_seconds", "enabled"]
        labels = {"repeat_seconds": "Repeat every (seconds)"}
