from django.urls import URLPattern
from rest_framework.routers import SimpleRouter

from apps.operations import api

router = SimpleRouter()
router.register("restores", api.RestoreViewSet, "restore")
api_urlpatterns = router.urls

urlpatterns: list[URLPattern] = []
