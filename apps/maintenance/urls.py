from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.maintenance import api, views

router = SimpleRouter()
router.register("hosts", api.HostMaintenanceViewSet, "host")
api_urlpatterns = router.urls

urlpatterns = [path("hosts/<name>/maintenance/", views.MaintenancePage.as_view(), name="host-maintenance")]
