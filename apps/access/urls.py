from django.contrib.auth.views import LogoutView
from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.access import api, consul_api, views
from apps.access.login import views as login

router = SimpleRouter()
router.register("tenants", api.TenantViewSet, "tenant")
router.register("users", api.UserViewSet, "user")
router.register("policies", api.PolicyViewSet, "policy")
router.register("tokens", api.TokenViewSet, "token")
api_urlpatterns = router.urls

urlpatterns = [
    path("login/", login.Login.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("password/", login.PasswordChange.as_view(), name="password-change"),
    path("password/reset/", login.PasswordReset.as_view(), name="password-reset"),
    path("password/set/", login.PasswordSet.as_view(), name="password-set"),
    path("tenants/", views.TenantList.as_view(), name="tenants"),
    path("tenants/new/", views.TenantEdit.as_view(), name="tenant-new"),
    path("tenants/<int:pk>/", views.TenantEdit.as_view(), name="tenant-edit"),
    path("users/", views.UserList.as_view(), name="users"),
    path("users/new/", views.UserEdit.as_view(), name="user-new"),
    path("users/<int:pk>/", views.UserEdit.as_view(), name="user-edit"),
    path("policies/", views.PolicyList.as_view(), name="policies"),
    path("policies/new/", views.PolicyEdit.as_view(), name="policy-new"),
    path("policies/<uuid:pk>/", views.PolicyEdit.as_view(), name="policy-edit"),
    path("tokens/", views.TokenList.as_view(), name="tokens"),
    path("tokens/new/", views.TokenEdit.as_view(), name="token-new"),
    path("tokens/<uuid:pk>/", views.TokenEdit.as_view(), name="token-edit"),
    path("v1/acl/policies", consul_api.PolicyList.as_view()),
    path("v1/acl/policy", consul_api.NewPolicy.as_view()),
    path("v1/acl/policy/name/<name>", consul_api.OnePolicy.as_view()),
    path("v1/acl/policy/<pk>", consul_api.OnePolicy.as_view()),
    path("v1/acl/tokens", consul_api.TokenList.as_view()),
    path("v1/acl/token", consul_api.NewToken.as_view()),
    path("v1/acl/token/self", consul_api.OwnToken.as_view()),
    path("v1/acl/token/<pk>", consul_api.OneToken.as_view()),
]
