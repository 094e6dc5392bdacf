from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.core import api, views

router = SimpleRouter()
router.register("audit", api.AuditViewSet, "audit")
api_urlpatterns = router.urls

urlpatterns = [
    path("healthz", views.health),
    path("healthz/full", views.health, {"full": True}),
    path("audit/", views.AuditList.as_view(), name="audit"),
]
