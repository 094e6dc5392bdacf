from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.services import api, timeline, views
from apps.services.external.api import ExternalNodeViewSet
from apps.services.external.views import ExternalNodeList, ExternalNodePage

router = SimpleRouter()
router.register("services", api.ServiceViewSet, "service")
router.register("external-nodes", ExternalNodeViewSet, "external-node")
router.register("rulings", api.RulingViewSet, "ruling")
router.register("check-changes", api.CheckChangeViewSet, "check-change")
api_urlpatterns = [
    *router.urls,
    path("hosts/<str:name>/sync/", api.sync_host, name="host-sync"),
    path(
        "services/<int:key>/timeline/",
        timeline.ServiceTimelineViewSet.as_view({"get": "list"}),
        name="service-timeline",
    ),
]

urlpatterns = [
    path("services/", views.ServiceList.as_view(), name="services"),
    path("services/<int:pk>/", views.ServicePage.as_view(), name="service"),
    path("services/<int:pk>/timeline/", timeline.ServiceTimelinePage.as_view(), name="service-timeline"),
    path("external-nodes/", ExternalNodeList.as_view(), name="external-nodes"),
    path("external-nodes/<str:name>/", ExternalNodePage.as_view(), name="external-node"),
    path("rulings/", views.RulingList.as_view(), name="rulings"),
    path("check-changes/", views.CheckChangeList.as_view(), name="check-changes"),
]
