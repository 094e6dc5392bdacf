from django.urls import URLPattern
from rest_framework.routers import SimpleRouter

from apps.consul_import import api

router = SimpleRouter()
router.register("consul/copies", api.CopyViewSet, "consul-copy")
api_urlpatterns = router.urls
urlpatterns: list[URLPattern] = []
