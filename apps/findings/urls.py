from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.findings import api, views

router = SimpleRouter()
router.register("findings", api.FindingViewSet, "finding")
router.register("silences", api.SilenceViewSet, "silence")
api_urlpatterns = router.urls

urlpatterns = [
    path("findings/", views.FindingList.as_view(), name="findings"),
    path("findings/<int:pk>/", views.FindingPage.as_view(), name="finding"),
    path("findings/<int:pk>/mute/", views.FindingMute.as_view(), name="finding-mute"),
    path("silences/", views.SilenceList.as_view(), name="silences"),
]
