from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.openstack.cures import api, views

router = SimpleRouter()
router.register("openstack/boot-credentials", api.BootCredentialViewSet, "openstack-boot-credential")
router.register("openstack/test-boots", api.TestBootViewSet, "openstack-test-boot")
api_urlpatterns = [
    *router.urls,
    path(
        "openstack/clouds/<str:name>/compute-hosts/<path:host>/test-boot/",
        api.StartTestBootView.as_view({"post": "create"}),
        name="openstack-test-boot-start",
    ),
    path("openstack/verdicts/<str:name>/", api.VerdictsView.as_view({"get": "retrieve"}), name="openstack-verdicts"),
]

_edit = views.BootCredentialEdit.as_view()
urlpatterns = [
    path("openstack/boot-credentials/new/", _edit, name="openstack-boot-credential-new"),
    path("openstack/boot-credentials/<int:pk>/", _edit, name="openstack-boot-credential-edit"),
]
