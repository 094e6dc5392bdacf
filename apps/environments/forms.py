from typing import Any

from django import forms

from apps.agents.models import Environment
from apps.core.pages.fields import LabelsField, ObjectField, WordsField
from apps.environments.models import Rule, Setup
from trimtab_agent.shared.manifest.secrets import as_typed
from trimtab_agent.shared.text import storable_json

SETTINGS = ("noop", "on_drift", "run_seconds", "soak_seconds", "open_to_claims")


class EnvironmentForm(forms.ModelForm):
    variables = ObjectField('{"port": 8080}', "A JSON object, for templates. A change rolls out like a revision.", 5)
    readable_services = WordsField(
        required=False,
        help_text="Other environments' services that its templates may read, such as shared/db or shared/*.",
    )

    class Meta:
        model = Environment
        fields = ["name", "description"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields |= forms.fields_for_model(Setup, SETTINGS)
        self.fields["on_drift"].required = False
        setup = Setup.of(self.instance)
        self.initial.update({name: getattr(setup, name) for name in (*SETTINGS, "variables", "readable_services")})

    def clean_on_drift(self) -> str:
        return self.cleaned_data["on_drift"] or self.initial["on_drift"]

    def clean_variables(self) -> object:
        variables = self.cleaned_data["variables"] or {}
        if storable_json(variables) != variables:
            raise forms.ValidationError("This holds a NUL or a broken Unicode character, or is nested too deep.")
        return variables


class _WriteOnlyText(forms.Textarea):
    def format_value(self, value: Any) -> None:
        return None


class SecretForm(forms.Form):
    key = forms.CharField(help_text="A template reads it as secrets.KEY.")
    value = forms.CharField(
        strip=False,
        widget=_WriteOnlyText({"rows": 4, "class": "code", "autocomplete": "off", "spellcheck": "false"}),
        help_text="One line or several. It is not shown again, even after an error in this form.",
    )
    replaces = forms.CharField(required=False, widget=forms.HiddenInput)

    def clean_value(self) -> str:
        return as_typed(self.cleaned_data["value"])


class RuleForm(forms.ModelForm):
    environment = forms.ModelChoiceField(Environment.objects.all(), empty_label="Choose one")
    labels = LabelsField()
    facts = LabelsField(
        "os.id=debian", help_text="One name=pattern a line. Only for an environment that is open to claims."
    )

    class Meta:
        model = Rule
        fields = ["environment", "name", "labels", "facts", "position", "description"]


class PromoteForm(forms.Form):
    environment = forms.ModelChoiceField(
        Environment.objects.all(),
        to_field_name="name",
        label="Roll it out to",
        empty_label="Choose an environment",
        help_text="That environment's variables apply.",
    )
    newest = forms.IntegerField(widget=forms.HiddenInput, required=False)  # of all rollouts, when the form was shown
    warned = forms.CharField(widget=forms.HiddenInput, required=False)
