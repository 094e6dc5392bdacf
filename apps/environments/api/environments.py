from typing import IO, Annotated, Any, cast

import msgspec
from django.db.models import QuerySet
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import exceptions, parsers, serializers
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from apps.agents.actions import delete_environment
from apps.agents.models import Environment
from apps.core.actor import Actor, Role
from apps.core.rest.views import Editable, KnownFieldsOnly, Readable, ReasonSerializer, RowSerializer, labels_field
from apps.environments import summaries
from apps.environments.actions import environments as actions
from apps.environments.actions import rollouts
from apps.environments.filters import EnvironmentFilters, RolloutFilters, RuleFilters
from apps.environments.models import Revision, Rollout, Rule, Setup
from apps.environments.questions import against_promoting
from apps.environments.revisions import diffs
from apps.environments.rollouts import verdicts
from trimtab_agent.shared import drift
from trimtab_agent.shared.manifest.limits import LARGEST_REVISION

LARGEST_PUSH = LARGEST_REVISION * 3 // 2  # base64 adds a third, and the paths some more
SETTINGS = ("open_to_claims", "noop", "on_drift", "variables", "run_seconds", "soak_seconds", "readable_services")


class EnvironmentSerializer(RowSerializer):
    hosts = serializers.IntegerField(source="host_count", default=0, read_only=True)
    revision = serializers.CharField(read_only=True, allow_null=True, help_text="The last that was pushed or promoted.")
    stable_revision = serializers.CharField(
        read_only=True, allow_null=True, help_text="The last that was given to every host."
    )
    rollout = serializers.IntegerField(read_only=True, allow_null=True)
    rollout_state = serializers.CharField(read_only=True, allow_null=True)
    paused = serializers.CharField(read_only=True, help_text="Who paused it, and why; empty if nobody has.")
    open_to_claims = serializers.BooleanField(required=False)
    noop = serializers.BooleanField(required=False)
    on_drift = serializers.ChoiceField([drift.REPORT, drift.CORRECT], required=False)
    variables = serializers.DictField(required=False, help_text="Shown only to admins.")
    run_seconds = serializers.IntegerField(required=False)
    soak_seconds = serializers.IntegerField(required=False)
    readable_services = serializers.ListField(
        child=serializers.CharField(),
        required=False,
        help_text="Other environments' services that its templates may read, each as ENVIRONMENT/SERVICE. For admins.",
    )

    class Meta:
        model = Environment
        fields = [
            "name",
            "description",
            "hosts",
            "revision",
            "stable_revision",
            "rollout",
            "rollout_state",
            "paused",
            *SETTINGS,
        ]

    def to_representation(self, instance: Environment) -> dict[str, Any]:
        setup, actor = Setup.of(instance), self.context["request"].auth
        shown = super().to_representation(instance) | {name: getattr(setup, name) for name in ("paused", *SETTINGS)}
        return {name: value for name, value in shown.items() if name != "variables" or actor.has(Role.ADMIN)}

    def withheld(self) -> dict[str, Any]:
        return {"variables": Setup.of(cast(Environment, self.instance)).variables}


class RolloutSerializer(RowSerializer):
    environment = serializers.CharField(source="environment.name")
    revision = serializers.CharField(source="revision_id")

    class Meta:
        model = Rollout
        fields = [
            "id",
            "environment",
            "revision",
            "state",
            "reason",
            "untried",
            "message",
            "created_by",
            "created_at",
            "completed_at",
        ]


class BegunRolloutSerializer(RolloutSerializer):
    unset_secrets = serializers.SerializerMethodField(help_text="Runs fail until these keys are set.")

    class Meta(RolloutSerializer.Meta):
        fields = [*RolloutSerializer.Meta.fields, "unset_secrets"]

    def get_unset_secrets(self, rollout: Rollout) -> list[str]:
        return rollouts.unset_secrets(rollout.environment, rollout.revision_id)


class LeftoverSerializer(serializers.Serializer):
    host = serializers.CharField()
    type = serializers.CharField()
    path = serializers.CharField()
    why = serializers.CharField()


class RolloutVerdictSerializer(serializers.Serializer):
    verdict = serializers.ChoiceField([each.value for each in verdicts.Result])
    reason = serializers.CharField()
    cannot_tell = serializers.CharField(help_text="Why Trimtab would not notice a fault now; empty while it would.")
    leftovers = LeftoverSerializer(many=True, help_text="The first 100 things that replaced revisions left on hosts.")
    leftover_count = serializers.IntegerField()
    in_maintenance = serializers.CharField(help_text="The first few hosts that it leaves out for that, or empty.")


class PushSerializer(serializers.Serializer):
    files = serializers.DictField(child=serializers.CharField(), help_text="Each path's content, in base64.")
    message = serializers.CharField(required=False)


class Push(msgspec.Struct, forbid_unknown_fields=True):
    files: dict[str, bytes]
    message: Annotated[str, msgspec.Meta(max_length=256, pattern=r"\A[^\x00-\x1f]*\Z")] = ""


class PushParser(parsers.BaseParser):
    """For any JSONParser, the framework reads the whole body first, and holds it to Django's limit of 2.5 MB."""

    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        parser_context["request"].auth.require_deploy(parser_context["kwargs"]["name"])  # before so much is read
        return decode_folder(stream, Push)


def decode_folder(stream: IO[Any], kind: type[msgspec.Struct]) -> msgspec.Struct:
    try:
        return msgspec.json.decode(stream.read(LARGEST_PUSH), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise exceptions.ParseError(f"The body cannot be used: {error}.") from None


class PromoteSerializer(KnownFieldsOnly):
    revision = serializers.CharField(help_text="Its ID, or at least the first 7 characters.")


def _own(rows: QuerySet, field: str, actor: Actor) -> QuerySet:
    return rows if actor.has(Role.VIEWER) else rows.filter(**{f"{field}__in": actor.deploys})


class EnvironmentViewSet(Editable):
    """Groups of hosts that are held to one revision. Each host is in one."""

    queryset = summaries.environments()
    lookup_field = "name"
    deployer_methods = ("GET", "POST", "PATCH", "DELETE", "OPTIONS")
    serializer_class = EnvironmentSerializer
    filterset_class = EnvironmentFilters
    ordering_fields = ["name"]
    save_action = actions.save_environment
    delete_action = delete_environment
    action_arguments = SETTINGS
    deploying = ("revisions", "promote", "rollback")
    performs = {
        "promote": rollouts.promote,
        "rollback": rollouts.roll_back,
        "run": actions.run_environment,
        "pause": actions.pause,
        "unpause": actions.unpause,
    }

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        return super().filter_queryset(_own(queryset, "name", self.actor))

    def warnings(self) -> list[str]:
        if self.action != "promote":
            return []
        return against_promoting(rollouts.rollouts_of(self.request.query_params.get("revision", ""), self.actor))

    def perform_update(self, serializer: serializers.BaseSerializer) -> None:
        super().perform_update(serializer)
        serializer.instance = self.get_object()  # new variables have begun a rollout

    @extend_schema(request=PushSerializer, responses={201: BegunRolloutSerializer, 200: BegunRolloutSerializer})
    @action(detail=True, methods=["post"], parser_classes=[PushParser])
    def revisions(self, request: Request, name: str) -> Response:
        """Check a folder and roll it out, making the environment if it is new. 200 means that it has it already."""
        if not isinstance(push := request.data, Push):
            raise exceptions.ParseError("The body is empty.")
        try:
            return _begun(*rollouts.push(name, push.files, actor=self.actor, message=push.message))
        finally:
            push.files.clear()  # the request is part of a cycle, and would hold them until that is collected

    @extend_schema(request=PromoteSerializer, responses={201: BegunRolloutSerializer, 200: BegunRolloutSerializer})
    @action(detail=True, methods=["post"])
    def promote(self, request: Request, name: str) -> Response:
        """Roll out here a revision from any environment's history. This environment's variables apply."""
        return _begun(
            *rollouts.promote(self.get_object(), self.validated(PromoteSerializer)["revision"], actor=self.actor)
        )

    @extend_schema(request=None, responses={201: BegunRolloutSerializer})
    @action(detail=True, methods=["post"])
    def rollback(self, request: Request, name: str) -> Response:
        """Go back to the last other revision that completed, with its variables."""
        return _begun(rollouts.roll_back(self.get_object(), actor=self.actor), True)

    @extend_schema(request=None, responses={202: None})
    @action(detail=True, methods=["post"])
    def run(self, request: Request, name: str) -> Response:
        """Have each of its hosts run now."""
        actions.run_environment(self.get_object(), actor=self.actor)
        return Response(status=202)

    @extend_schema(request=ReasonSerializer)
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, name: str) -> Response:
        """Let none of its hosts start a run."""
        actions.pause(self.get_object(), actor=self.actor, **self.validated(ReasonSerializer))
        return self.retrieve(request)

    @extend_schema(request=None, responses={204: None})
    @pause.mapping.delete
    def unpause(self, request: Request, name: str) -> Response:
        """End the pause. Each host runs at once."""
        actions.unpause(self.get_object(), actor=self.actor)
        return Response(status=204)


def _begun(rollout: Rollout, is_new: bool) -> Response:
    return Response(BegunRolloutSerializer(rollout).data, status=201 if is_new else 200)


class RolloutViewSet(Readable):
    """Each revision or change of variables that an environment was given, newest first."""

    queryset = Rollout.objects.select_related("environment")
    deployer_methods = ("GET", "POST")
    serializer_class = RolloutSerializer
    filterset_class = RolloutFilters
    ordering_fields = ["created_at"]
    performs = {"resume": rollouts.resume}

    def filter_queryset(self, queryset: QuerySet) -> QuerySet:
        return super().filter_queryset(_own(queryset, "environment__name", self.actor))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, pk: str) -> Response:
        """Go on after a halt, overlooking the hosts that came to harm."""
        rollouts.resume(self.get_object(), actor=self.actor)
        return self.retrieve(request)

    @extend_schema(responses=RolloutVerdictSerializer, filters=False)
    @action(detail=True)
    def verdict(self, request: Request, pk: str) -> Response:
        """Whether the hosts' runs prove it, and what the revisions that it replaced have left on them."""
        return Response(RolloutVerdictSerializer(verdicts.verdict_on(self.get_object())).data)

    @extend_schema(responses=OpenApiTypes.OBJECT, filters=False, parameters=[OpenApiParameter("against", int)])
    @action(detail=True)
    def diff(self, request: Request, pk: str) -> Response:
        """Its files against those of another rollout: by default, the one before it. For operators."""
        self.actor.require(Role.OPERATOR)
        rollout, against = self.get_object(), request.query_params.get("against")
        other = get_object_or_404(Rollout, pk=against) if against else rollout.previous()
        old: Revision | None = other.revision if other else None
        return Response(
            {"against": other and other.pk, "files": msgspec.to_builtins(diffs.between(old, rollout.revision))}
        )


class RuleSerializer(RowSerializer):
    environment = serializers.SlugRelatedField(slug_field="name", queryset=Environment.objects.all())
    labels = labels_field()
    facts = labels_field()
    selectors = ("labels", "facts")

    class Meta:
        model = Rule
        fields = ["id", "position", "environment", "name", "labels", "facts", "description"]


class RuleViewSet(Editable):
    """What puts unpinned hosts in environments. The first rule that selects a host decides."""

    queryset = Rule.objects.select_related("environment")
    serializer_class = RuleSerializer
    filterset_class = RuleFilters
    ordering_fields = ["position"]
    save_action = actions.save_rule
    delete_action = actions.delete_rule
