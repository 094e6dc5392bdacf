from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.hypervisors.images import api, views

router = SimpleRouter()
router.register("images", api.ImageViewSet, "image")
api_urlpatterns = router.urls

urlpatterns = [
    path("images/", views.ImageList.as_view(), name="images"),
    path("images/new/", views.ImageUpload.as_view(), name="image-new"),
]
