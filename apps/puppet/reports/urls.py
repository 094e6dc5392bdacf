from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.puppet.reports import api, views

router = SimpleRouter()
router.register("puppet/nodes", api.NodeViewSet, "puppet-node")
router.register("puppet/unreadable-reports", api.UnreadableViewSet, "puppet-unreadable")
api_urlpatterns = [
    path("puppet/reports", api.Receiver.as_view(), name="puppet-reports"),
    path("puppet/reports/", api.Receiver.as_view(schema=None)),  # Puppet follows no redirect
    *router.urls,
]

urlpatterns = [
    path("puppet/", views.NodeList.as_view(), name="puppet"),
    path("puppet/unreadable-reports/", views.UnreadableList.as_view(), name="puppet-unreadable"),
]
