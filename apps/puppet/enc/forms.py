import json
from typing import Any

from django import forms
from django.core.exceptions import ValidationError

from apps.agents.models import Environment
from apps.core.pages.fields import WordsField
from apps.puppet.enc.syntax import as_mapping
from apps.puppet.models import ClassSet
from trimtab_agent.shared.documents import parse_json
from trimtab_agent.shared.tree import BadInput


class _ObjectField(forms.CharField):
    """JSON rather than YAML, in which 0644 and `no` change their meaning unseen."""

    def __init__(self, example: str, help_text: str) -> None:
        widget = forms.Textarea({"rows": 7, "class": "code", "placeholder": example, "spellcheck": "false"})
        super().__init__(required=False, widget=widget, help_text=help_text)

    def prepare_value(self, value: Any) -> Any:
        return (json.dumps(value, indent=2, ensure_ascii=False) if value else "") if isinstance(value, dict) else value

    def to_python(self, value: Any) -> Any:
        text = super().to_python(value) or "{}"
        try:
            parse_json(text)
        except BadInput as error:
            raise ValidationError(f"This is not a JSON object: {error}.") from None
        return json.loads(text)


class _ClassesField(_ObjectField):
    def to_python(self, value: Any) -> Any:
        is_json = (value or "").lstrip().startswith(("{", "["))
        return as_mapping(super().to_python(value) if is_json else WordsField().to_python(value))


class ClassSetForm(forms.ModelForm):
    environment = forms.ModelChoiceField(Environment.objects.all(), required=False, empty_label="None: for one host")
    classes = _ClassesField(
        '{"ntp": {"servers": ["10.0.0.1"]}, "profile::base": {}}',
        "Names with commas between, or JSON that gives each class its parameters.",
    )
    parameters = _ObjectField('{"datacenter": "north"}', "Top-scope variables, as JSON.")

    class Meta:
        model = ClassSet
        fields = ["environment", "host", "classes", "parameters"]
        labels = {"host": "Or one host"}
