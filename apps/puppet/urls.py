from apps.puppet.enc import urls as enc

api_urlpatterns = [*enc.api_urlpatterns]
urlpatterns = [*enc.urlpatterns]
