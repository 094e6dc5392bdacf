from apps.puppet.enc import urls as enc
from apps.puppet.reports import urls as reports

api_urlpatterns = [*enc.api_urlpatterns, *reports.api_urlpatterns]
urlpatterns = [*enc.urlpatterns, *reports.urlpatterns]
