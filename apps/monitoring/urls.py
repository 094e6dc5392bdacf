from django.urls import path

from apps.monitoring import api, status_api, views

api_urlpatterns = [
    path("status/", status_api.StatusView.as_view(), name="status"),
    path("system/", api.SystemView.as_view(), name="system"),
]

urlpatterns = [
    path("system/", views.SystemPage.as_view(), name="system"),
    path("metrics", api.MetricsView.as_view(), name="metrics"),
]
