from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.alerts import api, views

router = SimpleRouter()
router.register("alert-routes", api.RouteViewSet, "route")
router.register("deliveries", api.DeliveryViewSet, "delivery")
api_urlpatterns = router.urls

urlpatterns = [
    path("alert-routes/", views.RouteList.as_view(), name="routes"),
    path("deliveries/", views.DeliveryList.as_view(), name="deliveries"),
    path("deliveries/<int:pk>/", views.DeliveryPage.as_view(), name="delivery"),
]
