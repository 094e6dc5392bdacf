from django import forms
from django.utils import timezone

from apps.core.pages.fields import LabelsField, MomentField, from_now
from apps.findings.kinds import Kind
from apps.findings.models import Finding, Silence


class MuteForm(forms.ModelForm):
    until = MomentField(label="Send no alerts until (UTC)", initial=from_now(hours=4))

    class Meta:
        model = Finding
        fields: list[str] = []


class SilenceForm(forms.ModelForm):
    labels = LabelsField()
    kind = forms.ChoiceField(choices=[("", "Any"), *Kind.choices], required=False)
    starts_at = MomentField(label="Starts (UTC)", initial=timezone.now)
    ends_at = MomentField(label="Ends (UTC)", initial=from_now(hours=2))

    class Meta:
        model = Silence
        fields = ["host", "labels", "environment", "kind", "starts_at", "ends_at", "reason"]
