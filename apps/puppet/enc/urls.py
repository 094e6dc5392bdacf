from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.puppet.enc import api, views

router = SimpleRouter()
router.register("puppet/classes", api.ClassSetViewSet, "class-set")
router.register("puppet/enc", api.EncViewSet, "enc")
api_urlpatterns = router.urls

urlpatterns = [
    path("puppet/classes/", views.ClassSetList.as_view(), name="class-sets"),
    path("puppet/classes/new/", views.ClassSetEdit.as_view(), name="class-set-new"),
    path("puppet/classes/<int:pk>/", views.ClassSetEdit.as_view(), name="class-set-edit"),
]
