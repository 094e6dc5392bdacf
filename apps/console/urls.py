from django.urls import path

from apps.console import admin, manual, overview, views

urlpatterns = [
    path("", overview.Overview.as_view(), name="overview"),
    path("search/", views.Search.as_view(), name="search"),
    path("hosts/<name>/", views.HostPage.as_view(), name="host"),
    path("tokens/<uuid:pk>/delete/", views.TokenDeletion.as_view(), name="token-delete"),
    path("api/docs/", views.ApiDocs.as_view(), name="api-docs"),
    path("manual/", manual.ManualPage.as_view(), {"file": "concepts.md"}),
    path("manual/<file>", manual.ManualPage.as_view(), name="manual"),
    path("admin/", admin.site.urls),
]
