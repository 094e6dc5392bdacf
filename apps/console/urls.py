from django.urls import path

from apps.console import admin, hosts, manual, overview, routes, silences, views

urlpatterns = [
    path("", overview.Overview.as_view(), name="overview"),
    path("search/", views.Search.as_view(), name="search"),
    path("hosts/", hosts.HostList.as_view(), name="hosts"),
    path("hosts/<name>/", hosts.HostPage.as_view(), name="host"),
    path("tokens/<uuid:pk>/delete/", views.TokenDeletion.as_view(), name="token-delete"),
    path("silences/new/", silences.SilenceEdit.as_view(), name="silence-new"),
    path("silences/<int:pk>/", silences.SilenceEdit.as_view(), name="silence-edit"),
    path("alert-routes/new/", routes.RouteEdit.as_view(), name="route-new"),
    path("alert-routes/<int:pk>/", routes.RouteEdit.as_view(), name="route-edit"),
    path("api/docs/", views.ApiDocs.as_view(), name="api-docs"),
    path("manual/", manual.ManualPage.as_view(), {"file": "concepts.md"}),
    path("manual/<file>", manual.ManualPage.as_view(), name="manual"),
    path("admin/", admin.site.urls),
]
