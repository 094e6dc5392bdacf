from django.contrib.auth.views import LogoutView
from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.access import api, views
from apps.access.consul import views as consul
from apps.access.login import views as login

router = SimpleRouter()
router.register("tenants", api.TenantViewSet, "tenant")
router.register("users", api.UserViewSet, "user")
router.register("policies", api.PolicyViewSet, "policy")
router.register("acl-roles", api.AclRoleViewSet, "acl-role")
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
    path("acl-roles/", views.AclRoleList.as_view(), name="acl-roles"),
    path("acl-roles/new/", views.AclRoleEdit.as_view(), name="acl-role-new"),
    path("acl-roles/<uuid:pk>/", views.AclRoleEdit.as_view(), name="acl-role-edit"),
    path("tokens/", views.TokenList.as_view(), name="tokens"),
    path("tokens/new/", views.TokenEdit.as_view(), name="token-new"),
    path("tokens/<uuid:pk>/", views.TokenEdit.as_view(), name="token-edit"),
    path("v1/acl/bootstrap", consul.Bootstrap.as_view()),
    path("v1/acl/replication", consul.Replication.as_view()),
    path("v1/acl/policies", consul.PolicyList.as_view()),
    path("v1/acl/policy", consul.NewPolicy.as_view()),
    path("v1/acl/policy/name/<path:name>", consul.OnePolicy.as_view()),
    path("v1/acl/policy/<pk>", consul.OnePolicy.as_view()),
    path("v1/acl/roles", consul.RoleList.as_view()),
    path("v1/acl/role", consul.NewRole.as_view()),
    path("v1/acl/role/name/<name>", consul.OneRole.as_view()),
    path("v1/acl/role/<pk>", consul.OneRole.as_view()),
    path("v1/acl/tokens", consul.TokenList.as_view()),
    path("v1/acl/token", consul.NewToken.as_view()),
    path("v1/acl/token/self", consul.OwnToken.as_view()),
    path("v1/acl/token/<pk>", consul.OneToken.as_view()),
    path("v1/acl/token/<pk>/clone", consul.TokenClone.as_view()),
]
