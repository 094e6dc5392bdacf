from django.urls import URLPattern, path

from apps.settings_file import api

api_urlpatterns = [
    path("settings/", api.ExportView.as_view(), name="settings"),
    path("settings/apply/", api.ApplyView.as_view(), name="settings-apply"),
]
urlpatterns: list[URLPattern] = []
