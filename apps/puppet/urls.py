from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.puppet.enc import api as enc_api
from apps.puppet.enc import views as enc_views
from apps.puppet.reports import api, views

router = SimpleRouter()
router.register("puppet/classes", enc_api.ClassSetViewSet, "class-set")
router.register("puppet/enc", enc_api.EncViewSet, "enc")
router.register("puppet/nodes", api.NodeViewSet, "puppet-node")
router.register("puppet/unreadable-reports", api.UnreadableViewSet, "puppet-unreadable")
api_urlpatterns = [
    path("puppet/reports", api.Receiver.as_view(), name="puppet-reports"),
    path("puppet/reports/", api.Receiver.as_view(schema=None)),  # Puppet follows no redirect
    *router.urls,
]

urlpatterns = [
    path("puppet/classes/", enc_views.ClassSetList.as_view(), name="class-sets"),
    path("puppet/classes/new/", enc_views.ClassSetEdit.as_view(), name="class-set-new"),
    path("puppet/classes/<int:pk>/", enc_views.ClassSetEdit.as_view(), name="class-set-edit"),
    path("puppet/", views.NodeList.as_view(), name="puppet"),
    path("puppet/unreadable-reports/", views.UnreadableList.as_view(), name="puppet-unreadable"),
]
