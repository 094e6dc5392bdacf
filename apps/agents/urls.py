from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.agents import api, timeline, views

router = SimpleRouter()
router.register("hosts", api.HostViewSet, "host")
router.register("agents", api.AgentViewSet, "agent")
router.register("contenders", api.ContenderViewSet, "contender")
router.register("join-tokens", api.JoinTokenViewSet, "join-token")
api_urlpatterns = [
    *router.urls,
    path("hosts/<str:name>/timeline/", timeline.HostTimelineViewSet.as_view({"get": "list"}), name="host-timeline"),
]

urlpatterns = [
    path("hosts/<name>/edit/", views.HostEdit.as_view(), name="host-edit"),
    path("hosts/<name>/timeline/", timeline.HostTimelinePage.as_view(), name="host-timeline"),
    path("agents/", views.AgentList.as_view(), name="agents"),
    path("join-tokens/", views.JoinTokenList.as_view(), name="join-tokens"),
    path("join-tokens/new/", views.JoinTokenNew.as_view(), name="join-token-new"),
]
