from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.hypervisors.api import hypervisors as hypervisor_api
from apps.hypervisors.api import instances as instance_api
from apps.hypervisors.images import urls as images
from apps.hypervisors.views import hypervisors, instances

router = SimpleRouter()
router.register("hypervisors", hypervisor_api.HypervisorViewSet, "hypervisor")
router.register("instances", instance_api.InstanceViewSet, "instance")
api_urlpatterns = [
    *router.urls,
    *images.api_urlpatterns,
    path("scheduler-settings/", hypervisor_api.SchedulerSettingsView.as_view(), name="scheduler-settings"),
    path("tenants/<str:name>/clear/", hypervisor_api.clear_tenant, name="tenant-clear"),
    path("tenants/<str:name>/usage/", hypervisor_api.tenant_usage, name="tenant-usage"),
]

urlpatterns = [
    *images.urlpatterns,
    path("hypervisors/", hypervisors.HypervisorList.as_view(), name="hypervisors"),
    path("hypervisors/<name>/", hypervisors.HypervisorPage.as_view(), name="hypervisor"),
    path("scheduler-settings/", hypervisors.SettingsPage.as_view(), name="scheduler-settings"),
    path("instances/", instances.InstanceList.as_view(), name="instances"),
    path("instances/new/", instances.LaunchPage.as_view(), name="instance-new"),
    path("instances/<uuid:pk>/", instances.InstancePage.as_view(), name="instance"),
]
