from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.openstack import api, views
from apps.openstack.cures import urls as cures

router = SimpleRouter()
router.register("openstack/clouds", api.CloudViewSet, "openstack-cloud")
router.register("openstack/hypervisors", api.ComputeHostViewSet, "openstack-hypervisor")
api_urlpatterns = [*router.urls, *cures.api_urlpatterns]

urlpatterns = [
    path("openstack/clouds/", views.CloudList.as_view(), name="openstack-clouds"),
    path("openstack/new/", views.CloudEdit.as_view(), name="openstack-cloud-new"),
    path("openstack/clouds/<name>/", views.CloudPage.as_view(), name="openstack-cloud"),
    path("openstack/clouds/<name>/edit/", views.CloudEdit.as_view(), name="openstack-cloud-edit"),
    *cures.urlpatterns,
]
