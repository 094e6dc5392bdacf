from django import forms

from apps.access.models import Policy, Token, User
from apps.core.actor import Role
from apps.core.pages.editing import MomentField, WordsField

_EXAMPLE_RULES = 'service "web" {\n  policy = "write"\n}\nnode_prefix "" {\n  policy = "read"\n}'


class UserForm(forms.ModelForm):
    password = forms.CharField(
        required=False,
        strip=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="At least 10 characters. Leave it empty to keep the present one.",
    )

    class Meta:
        model = User
        fields = ["username", "email", "role", "is_active"]
        help_texts = {"role": "Viewers read. Operators also act on findings. Admins also manage access and hosts."}


class PolicyForm(forms.ModelForm):
    rules = forms.CharField(
        required=False,
        strip=False,
        widget=forms.Textarea({"rows": 14, "class": "code", "placeholder": _EXAMPLE_RULES, "spellcheck": "false"}),
        help_text="HCL or JSON, over service, node, agent, their _prefix forms, and acl. All else is denied.",
    )

    class Meta:
        model = Policy
        fields = ["name", "description", "rules"]


class TokenForm(forms.ModelForm):
    role = forms.ChoiceField(
        choices=[("", "None"), *Role.choices], required=False, help_text="Its rights in the REST API."
    )
    deploys = WordsField(required=False, label="May deploy to", help_text="Environments, with commas between.")
    expires_at = MomentField(required=False, label="Expires (UTC)", help_text="Leave it empty for never.")

    class Meta:
        model = Token
        fields = ["description", "role", "policies", "deploys", "expires_at"]
        widgets = {"policies": forms.CheckboxSelectMultiple}
