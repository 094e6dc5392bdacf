from collections.abc import Collection

from apps.core.rest.sections import UNUSABLE, Section
from apps.openstack.actions import SECRET
from apps.openstack.api import CloudViewSet
from apps.openstack.cures.api import BootCredentialViewSet
from apps.openstack.cures.models import BootCredential
from apps.openstack.models import Cloud


def _boot_secret(credential: BootCredential) -> str:
    secret = credential.sealed_application_credential_secret
    return UNUSABLE if secret and not credential.is_usable else secret


class Clouds(Section):
    key = "openstack_clouds"
    viewset = CloudViewSet
    queryset = Cloud.objects.all()
    secrets = {SECRET: lambda cloud: cloud.sealed_application_credential_secret}

    def stakes_of_changing(self, row: Cloud, keys: Collection[str]) -> list[str]:
        stale = [each for each in BootCredential.objects.filter(cloud=row) if not each.is_usable]
        return [f"Test boots in {row} stop unless the boot credential's secret is given again."] if stale else []


class BootCredentials(Section):
    key = "openstack_boot_credentials"
    viewset = BootCredentialViewSet
    queryset = BootCredential.objects.select_related("cloud")
    named_by = ("cloud",)
    rests_on = Clouds.key
    secrets = {SECRET: _boot_secret}


SECTIONS = [Clouds, BootCredentials]
