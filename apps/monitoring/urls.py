from django.urls import path

from apps.monitoring import api, views

api_urlpatterns = [path("system/", api.SystemView.as_view(), name="system")]

urlpatterns = [
    path("system/", views.SystemPage.as_view(), name="system"),
    path("metrics", api.MetricsView.as_view(), name="metrics"),
]
