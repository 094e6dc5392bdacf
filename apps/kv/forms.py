from typing import Any

from django import forms

from apps.kv import values
from apps.kv.models import Key
from trimtab_agent.shared.kv import MAX_NUMBER, MAX_VALUE_BYTES


class KeyForm(forms.Form):
    name = forms.CharField(help_text="Slashes make folders, as in app/web/port.")
    value = forms.CharField(
        required=False,
        strip=False,
        widget=forms.Textarea({"rows": 12, "class": "code", "spellcheck": "false", "autocomplete": "off"}),
        help_text="Kept as it is typed, with any space or line end after it.",
    )
    file = forms.FileField(
        label="Or a file",
        required=False,
        allow_empty_file=True,
        help_text=f"Its bytes become the value, up to {MAX_VALUE_BYTES // 1024} KiB.",
    )
    flags = forms.IntegerField(
        min_value=0,
        max_value=MAX_NUMBER,
        initial=0,
        widget=forms.TextInput({"inputmode": "numeric"}),  # a browser's numbers have too few digits
        help_text="A number that programs may give a meaning.",
    )
    index = forms.IntegerField(widget=forms.HiddenInput({"autocomplete": "off"}), initial=0)  # of what was shown

    def __init__(self, *data: Any, key: Key | None = None, is_named: bool = False, **options: Any) -> None:
        super().__init__(*data, **options)
        self._present = key.entry.value if key else b""
        if key or is_named:
            del self.fields["name"]
        if key is None:
            return
        text = values.as_typed(self._present)
        self.initial.update(value=text, flags=key.flags, index=key.modify_index)
        if "value" not in self.data if self.is_bound else text is None:  # a form comes back as it was
            del self.fields["value"]
            self.fields["file"].label = "File"
            self.fields["file"].help_text += " The present value is not text that a box would keep exactly."

    def new_value(self) -> bytes:
        if file := self.cleaned_data["file"]:
            return file.read()
        return values.from_typed(self.cleaned_data["value"], self._present) if "value" in self.fields else self._present
