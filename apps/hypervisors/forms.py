from collections import Counter
from collections.abc import Iterable
from typing import Any

from django import forms
from django.core.validators import MaxLengthValidator

from apps.access.models import DEFAULT_TENANT, Tenant
from apps.agents.models import Environment
from apps.core.actor import Actor, Role
from apps.core.pages.fields import LabelsField
from apps.core.pages.tickets import new_nonce
from apps.hypervisors.actions.instances import Launch
from apps.hypervisors.models import Hypervisor, Image
from apps.hypervisors.models.images import by_name_for


def _code_box(label: str, help_text: str, rows: int, **options: Any) -> forms.CharField:
    widget = forms.Textarea({"rows": rows, "class": "code", "spellcheck": "false"})
    return forms.CharField(label=label, required=False, widget=widget, help_text=help_text, **options)


def _ready(images: list[Image]) -> list[Image]:
    return [image for image in images if image.state == Image.State.READY]


def _links(networks: Iterable[str], bridges: Iterable[str]) -> list[str]:
    return [*(f"network {name}" for name in networks), *(f"bridge {name}" for name in bridges)]


class LaunchForm(forms.Form):
    name = forms.CharField(required=False)  # a dry run needs none
    image = forms.ChoiceField()
    tenant = forms.ChoiceField(required=False, help_text="A private image belongs with its own tenant.")
    vcpus = forms.IntegerField(label="vCPUs", initial=1)
    memory_mb = forms.IntegerField(label="Memory (MiB)", initial=1024)
    disk_gb = forms.IntegerField(label="Disk (GiB)", required=False, help_text="Empty for the image's size.")
    link = forms.ChoiceField(label="Network", required=False, help_text="With none, it cannot be reached.")
    ssh_keys = _code_box("SSH keys", "One public key a line. With none, you cannot log in to a cloud image.", 2)
    user_data = _code_box("User data", "For cloud-init. It is never shown again.", 3, strip=False)
    environment = forms.CharField(required=False, help_text="Only on hypervisors in this one.")
    labels = LabelsField(help_text="Only on hypervisors with these. One key=value a line.")
    affinity = forms.CharField(required=False, help_text="Instances that share this word go on one hypervisor.")
    anti_affinity = forms.CharField(
        label="Anti-affinity", required=False, help_text="Instances that share this word go on different ones."
    )
    host = forms.CharField(label="Why not on", required=False, help_text="A hypervisor for the dry run to explain.")
    # So that a double click, or a reload, makes one instance.
    key = forms.CharField(widget=forms.HiddenInput, initial=new_nonce, validators=[MaxLengthValidator(64)])

    field_order = [
        *("name", "image", "tenant", "vcpus", "memory_mb", "disk_gb", "link", "environment", "host"),
        *("affinity", "anti_affinity"),
    ]

    def __init__(self, *args: Any, actor: Actor, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._visible = list(Image.objects.visible_to(actor))
        self._own_tenant = None if actor.has(Role.VIEWER) else actor.tenant
        images = self._usable_by(self._own_tenant) if self._own_tenant else _ready(self._visible)
        self.has_images = bool(images)
        # With its owner, since two tenants may each have an image of one name.
        self._offer("image", [(str(image), str(image)) for image in images])
        if actor.has(Role.VIEWER):
            self._preselect(images)
            self._offer(
                "tenant",
                [("", DEFAULT_TENANT), *Tenant.objects.exclude(name=DEFAULT_TENANT).values_list("name", "name")],
            )
            environments = [("", "Any"), *Environment.objects.values_list("name", "name")]
            self.fields["environment"].widget = forms.Select(choices=environments)
        else:
            del self.fields["tenant"], self.fields["host"]
        self._offer_links()

    def _offer_links(self) -> None:
        """Picks the network that most hypervisors have, and for a tenant only among those that it lists.

        A bridge may lead anywhere, so it is picked only from such a list.
        """
        reported = Hypervisor.objects.in_fleet().values_list("networks", "bridges")
        hosts_with = Counter(link for each in reported for link in _links(*each))
        tenant = self._own_tenant or self.initial.get("tenant") or DEFAULT_TENANT
        lists = Tenant.objects.filter(name=tenant).values_list("networks", "bridges")
        listed = sorted({link for each in lists for link in _links(*each)})
        offered = listed if self._own_tenant else sorted(hosts_with)
        if self._own_tenant or tenant != DEFAULT_TENANT:
            fit = [link for link in listed if hosts_with[link]]
        else:
            fit = [link for link in offered if link.startswith("network ")]
        self._offer("link", [("", "None"), *((each, each) for each in offered)])
        ranks = {link: (link.startswith("network "), hosts_with[link], link == "network default") for link in fit}
        self.initial.setdefault("link", max(fit, key=ranks.__getitem__, default=""))

    def _usable_by(self, tenant: str) -> list[Image]:
        meant = by_name_for(tenant, self._visible)
        return _ready([image for image in self._visible if meant.get(image.name) is image])

    def _preselect(self, images: list[Image]) -> None:
        """An image and a tenant that go together, keeping whichever of them a link has named."""
        tenant = self.initial.get("tenant") or DEFAULT_TENANT
        named = [image for image in images if str(image) == self.initial.get("image")]
        if image := next(iter(named or self._usable_by(tenant) or images), None):
            self.initial.update(image=str(image), tenant=image.owner or tenant)

    def clean(self) -> None:
        """A launch names its image without the owner, so it must not get a namesake of the chosen one."""
        owner, _, name = self.cleaned_data.get("image", "").rpartition("/")
        self.cleaned_data["image"] = name
        tenant = self._own_tenant or self.cleaned_data.get("tenant") or DEFAULT_TENANT
        meant = by_name_for(tenant, self._visible).get(name)
        if owner and owner != tenant:
            self.add_error("image", f"It is private to {owner}. Choose that tenant, or another image.")
        elif not owner and meant and not meant.is_published:
            self.add_error("image", f"For {tenant}, its own {tenant}/{name} stands in for it. Choose or delete that.")

    def _offer(self, name: str, choices: list[tuple[str, str]]) -> None:
        field = self.fields[name]
        assert isinstance(field, forms.ChoiceField)
        field.choices = choices

    def renew_key(self) -> None:
        """For the page that answers a post. Going back to it posts again, and must not bring a used key back."""
        self.data = self.data.copy()  # type: ignore[attr-defined]
        self.data["key"] = new_nonce()

    def launch(self) -> Launch:
        values = {name: value for name, value in self.cleaned_data.items() if name not in ("link", "host", "key")}
        kind, _, name = self.cleaned_data["link"].partition(" ")
        lines = map(str.strip, values["ssh_keys"].removeprefix("\ufeff").splitlines())
        values["ssh_keys"] = [line for line in lines if line and not line.startswith("#")]
        values["user_data"] = values["user_data"].replace("\r\n", "\n")  # browsers add the CR, and scripts choke on it
        return Launch(**values, **({kind: name} if name else {}))
