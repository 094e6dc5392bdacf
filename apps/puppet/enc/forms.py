from typing import Any

from django import forms

from apps.agents.models import Environment
from apps.core.pages.fields import ObjectField, WordsField
from apps.puppet.enc.syntax import as_mapping
from apps.puppet.models import ClassSet


class _ClassesField(ObjectField):
    def to_python(self, value: Any) -> Any:
        is_json = (value or "").lstrip().startswith(("{", "[", "\ufeff{"))
        return as_mapping(super().to_python(value) if is_json else WordsField().to_python(value))


class ClassSetForm(forms.ModelForm):
    environment = forms.ModelChoiceField(Environment.objects.all(), required=False, empty_label="None: for one host")
    classes = _ClassesField(
        '{"ntp": {"servers": ["10.0.0.1"]}, "profile::base": {}}',
        "Names with commas between, or JSON that gives each class its parameters.",
    )
    parameters = ObjectField('{"datacenter": "north"}', "Top-scope variables, as JSON.")

    class Meta:
        model = ClassSet
        fields = ["environment", "host", "classes", "parameters"]
        labels = {"host": "Or one host"}
