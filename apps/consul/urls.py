from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.consul import api, views

router = SimpleRouter()
router.register("consul/clusters", api.ClusterViewSet, "consul-cluster")
router.register("consul/nodes", api.NodeViewSet, "consul-node")
api_urlpatterns = [*router.urls, path("consul/test/", api.ConnectionTest.as_view(), name="consul-test")]

urlpatterns = [
    path("consul/clusters/", views.ClusterList.as_view(), name="consul-clusters"),
    path("consul/new/", views.ClusterEdit.as_view(), name="consul-cluster-new"),
    path("consul/clusters/<name>/", views.ClusterPage.as_view(), name="consul-cluster"),
    path("consul/clusters/<name>/edit/", views.ClusterEdit.as_view(), name="consul-cluster-edit"),
    path("consul/clusters/<name>/test/", views.ClusterTest.as_view(), name="consul-cluster-test"),
]
