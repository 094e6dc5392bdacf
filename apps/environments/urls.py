from django.urls import path
from rest_framework.routers import SimpleRouter

from apps.environments.api import environments as environment_api
from apps.environments.api import runs as run_api
from apps.environments.api.plans import PlanView
from apps.environments.api.secrets import SecretViewSet
from apps.environments.views import environments, runs, secrets

router = SimpleRouter()
router.register("environments", environment_api.EnvironmentViewSet, "environment")
router.register("environments/(?P<name>[^/]+)/secrets", SecretViewSet, "environment-secret")
router.register("rollouts", environment_api.RolloutViewSet, "rollout")
router.register("rules", environment_api.RuleViewSet, "rule")
router.register("runs", run_api.RunViewSet, "run")
router.register("facts", run_api.FactViewSet, "fact")
router.register("drift", run_api.DriftViewSet, "drift")
router.register("hosts", run_api.HostConfigViewSet, "host")
api_urlpatterns = [path("environments/<str:name>/plan/", PlanView.as_view(), name="environment-plan"), *router.urls]

urlpatterns = [
    path("environments/", environments.EnvironmentList.as_view(), name="environments"),
    path("new-environment/", environments.EnvironmentEdit.as_view(), name="environment-new"),  # one may be named "new"
    path("environments/<name>/", environments.EnvironmentPage.as_view(), name="environment"),
    path("environments/<name>/edit/", environments.EnvironmentEdit.as_view(), name="environment-edit"),
    path("environments/<name>/secret/", secrets.SetSecretPage.as_view(), name="environment-secret"),
    path("rollouts/", environments.RolloutList.as_view(), name="rollouts"),
    path("rollouts/<int:pk>/", environments.RolloutPage.as_view(), name="rollout"),
    path("rollouts/<int:pk>/promote/", environments.PromotePage.as_view(), name="rollout-promote"),
    path("rules/", environments.RuleList.as_view(), name="rules"),
    path("rules/new/", environments.RuleEdit.as_view(), name="rule-new"),
    path("rules/<int:pk>/", environments.RuleEdit.as_view(), name="rule-edit"),
    path("runs/", runs.RunList.as_view(), name="runs"),
    path("runs/<int:pk>/", runs.RunPage.as_view(), name="run"),
    path("configured-hosts/", runs.ConfiguredHostList.as_view(), name="configured-hosts"),
    path("facts/", runs.FactList.as_view(), name="facts"),
]
