from typing import Any

from django import forms
from django.conf import settings

from apps.access import ownership
from apps.access.models import IDENTITY_LISTS, LONGEST_PASSWORD, AclRole, Policy, PuppetJob, Tenant, Token, User
from apps.core import questions
from apps.core.actor import Role
from apps.core.pages.fields import MomentField, WordsField
from trimtab_agent.shared.acl import LONGEST_DESCRIPTION

_EXAMPLE_RULES = 'service "web" {\n  policy = "write"\n}\nnode_prefix "" {\n  policy = "read"\n}'


class TenantForm(forms.ModelForm):
    networks = WordsField(required=False, help_text="libvirt networks that its members may use, with commas between.")
    bridges = WordsField(required=False, help_text="Bridges that its members may use, with commas between.")

    class Meta:
        model = Tenant
        fields = [
            *("name", "description", "max_instances", "max_vcpus", "max_memory_mb", "max_disk_gb", "max_image_gb"),
            *("networks", "bridges"),
        ]
        labels = {"max_vcpus": "vCPUs"}
        help_texts = {"name": "It cannot be changed later."}

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.fields["name"].disabled = self.instance.pk is not None


class _TenantField(forms.ModelChoiceField):
    def __init__(self, help_text: str) -> None:
        super().__init__(
            Tenant.objects.all(), to_field_name="name", required=False, empty_label="None", help_text=help_text
        )


class _MemberForm(forms.ModelForm):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.instance.tenant:
            self.initial["tenant"] = self.instance.tenant.name  # Django fills in the key, which no option has


class UserForm(_MemberForm):
    tenant = _TenantField("With the tenant role, which sees that tenant's instances and images and nothing else.")
    password = forms.CharField(
        required=False,
        strip=False,
        max_length=LONGEST_PASSWORD,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="At least 10 characters.",
    )

    class Meta:
        model = User
        fields = ["username", "email", "role", "tenant", "source", "is_active"]
        help_texts = {"role": "Viewers read. Operators also act on findings. Admins also manage access and hosts."}

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.instance.pk and self.instance.source == User.Source.LOCAL:
            self.fields["password"].help_text += " Leave it empty to keep the present one."
        if settings.PROXY_LOGIN_SECRET or self.instance.source == User.Source.PROXY:
            self.fields["source"].help_text = "The proxy's users have no password, and their role follows their groups."
        else:
            del self.fields["source"]

    def clean(self) -> None:
        """Asks before it takes rights from the user's tokens. The answer names them, so it holds for no others."""
        super().clean()
        if self.errors or not self.instance.pk:
            return
        left = User(**{name: self.cleaned_data[name] for name in ("role", "tenant", "is_active")}).authority
        if left.has_rights_of(self.instance.authority):
            return
        stakes = list(map(str, ownership.stakes([self.instance], left)))
        if stakes and self.data.get("agreed") != (seen := questions.digest(stakes)):
            self.fields["agreed"] = forms.MultipleChoiceField(
                label="Tokens", choices=[(seen, "End these rights for good")], widget=forms.CheckboxSelectMultiple
            )
            raise forms.ValidationError(" ".join([*stakes, "Otherwise agree below, and save again."]))


class _LinesField(forms.CharField):
    """Browsers send each line break as CRLF, which Terraform would take for a change."""

    def __init__(self, **options: Any) -> None:
        super().__init__(required=False, strip=False, **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class _AclForm(forms.ModelForm):
    description = _LinesField(max_length=LONGEST_DESCRIPTION, widget=forms.Textarea({"rows": 2}))


class PolicyForm(_AclForm):
    rules = _LinesField(
        widget=forms.Textarea({"rows": 14, "class": "code", "placeholder": _EXAMPLE_RULES, "spellcheck": "false"}),
        help_text="HCL or JSON, over service, node, agent, key, session, their _prefix forms and acl.",
    )
    datacenters = WordsField(required=False, help_text="It counts only in these. Leave it empty for everywhere.")

    class Meta:
        model = Policy
        fields = ["name", "description", "rules", "datacenters"]


class _GranteeForm(_AclForm):
    service_identities = WordsField(
        required=False, help_text="Services that it may register, with commas between. It may then read all the others."
    )
    node_identities = WordsField(
        required=False, help_text="Hosts whose checks it may write, such as web-1:dc1. It may then read all services."
    )
    templated_policies = WordsField(required=False, help_text="Consul's own, such as builtin/dns, builtin/service=web.")


class AclRoleForm(_GranteeForm):
    class Meta:
        model = AclRole
        fields = ["name", "description", "policies", *IDENTITY_LISTS]
        widgets = {"policies": forms.CheckboxSelectMultiple}


class TokenForm(_MemberForm, _GranteeForm):
    tenant = _TenantField("Holds it to this tenant's instances and images, with the tenant role.")
    role = forms.ChoiceField(
        choices=[("", "None"), *Role.choices], required=False, help_text="Its rights in the REST API."
    )
    deploys = WordsField(required=False, label="May deploy to", help_text="Environments, with commas between.")
    plans = WordsField(required=False, label="May plan for", help_text="Environments, with commas between.")
    puppet = Token._meta.get_field("puppet").formfield(choices=[("", "None"), *PuppetJob.choices])
    expires_at = MomentField(required=False, label="Expires (UTC)", help_text="Leave it empty for never.")

    class Meta:
        model = Token
        fields = [
            *("description", "role", "tenant", "policies", "acl_roles", *IDENTITY_LISTS, "deploys", "plans", "puppet"),
            *("weighs", "expires_at"),
        ]
        widgets = dict.fromkeys(("policies", "acl_roles"), forms.CheckboxSelectMultiple)
