from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.kv import api
from apps.kv.views import editing, keys, locks

router = SimpleRouter()
router.register("keys", api.KeyViewSet, "key")
router.register("key-folders", api.FolderViewSet, "key-folder")
router.register("sessions", api.SessionViewSet, "session")
api_urlpatterns = router.urls

urlpatterns = [
    path("keys/", keys.KeyList.as_view(), name="keys"),
    path("keys/new/", editing.KeyEditPage.as_view(), name="key-new"),  # no name has that ID
    path("keys/<str:id>/", keys.KeyPage.as_view(), name="key"),
    path("keys/<str:id>/edit/", editing.KeyEditPage.as_view(), name="key-edit"),
    path("key-folders/<str:id>/", keys.KeyList.as_view(), name="key-folder"),
    path("locks/", locks.LockList.as_view(), name="locks"),
    path("sessions/", locks.SessionList.as_view(), name="sessions"),
]
