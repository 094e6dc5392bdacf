"""The route behind `trimtab status`."""

from typing import Any, cast

from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import exceptions, serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from apps.core.actor import Actor, Role
from apps.core.pages.commands import apart
from apps.core.questions import NAMES_SHOWN
from apps.core.rest.parameters import check_parameters
from apps.core.timeline.views import EntrySerializer
from apps.core.validators import validate_host_pattern, validate_name
from apps.findings.api import RemedyActionSerializer, SilenceSerializer
from apps.findings.groups import Group
from apps.findings.models import Finding, Silence
from apps.findings.timeline import changes_before
from apps.monitoring.fleet_status import Result, read_status
from trimtab_agent.shared.text import quoted

CAUSES_TRACED = 5  # each takes about a dozen queries
OTHERS_NAMED = 3


class StatusQuerySerializer(serializers.Serializer):
    host = serializers.CharField(
        default="", max_length=253, validators=[validate_host_pattern], help_text="A name, or a pattern such as web-*."
    )
    environment = serializers.CharField(default="", validators=[validate_name])
    label = serializers.ListField(  # type: ignore[assignment]
        child=serializers.CharField(), default=list, help_text="KEY=VALUE. A host must have each."
    )
    finding = serializers.IntegerField(required=False, min_value=1, help_text="Only the cause of this open finding.")
    limit = serializers.IntegerField(
        required=False, min_value=0, max_value=1_000_000, help_text="Of `causes`. The counts are of all."
    )
    skip_quiet = serializers.BooleanField(default=False, help_text="Leave out the causes that are `quiet`.")

    def validate_label(self, labels: list[str]) -> list[str]:
        if bad := [label for label in labels if "=" not in label]:
            raise serializers.ValidationError(f"{quoted(bad[0])} is not KEY=VALUE.")
        if len({label.partition("=")[0] for label in labels}) < len(set(labels)):
            raise serializers.ValidationError("A host has one value for each key.")
        return labels


class CureStepSerializer(serializers.Serializer):
    text = serializers.CharField()
    command = serializers.CharField(help_text="The one that follows this text, if any does.")


class CauseSerializer(serializers.Serializer):
    id = serializers.IntegerField(source="lead.pk", help_text="Of the finding that best explains the others.")
    kind = serializers.CharField(source="lead.kind")
    severity = serializers.CharField()
    title = serializers.CharField()
    since = serializers.DateTimeField()
    cause = serializers.CharField(source="lead.cause")
    remedy = serializers.CharField(source="lead.remedy")
    steps = serializers.SerializerMethodField(help_text="The remedy, with its commands apart.")
    actions = RemedyActionSerializer(source="lead.buttons", many=True, help_text="Those of the first finding.")
    url = serializers.CharField(help_text="Its page in the console.")
    finding_count = serializers.SerializerMethodField()
    others = serializers.SerializerMethodField(help_text=f"The titles of its next {OTHERS_NAMED} findings.")
    tally = serializers.ListField(child=serializers.CharField(), help_text="Its findings, counted by kind.")
    hosts = serializers.SerializerMethodField(help_text=f"The first {NAMES_SHOWN}.")
    host_count = serializers.SerializerMethodField()
    quiet = serializers.BooleanField(source="is_quiet", help_text="It is muted, silenced or in maintenance.")
    acknowledged_by = serializers.SerializerMethodField(help_text="Empty until all its findings are acknowledged.")
    changes = serializers.SerializerMethodField(
        help_text=f"What changed just before its first finding opened. Null after the first {CAUSES_TRACED} causes."
    )
    mark = serializers.CharField(help_text="The `about` for `findings/ID/acknowledge-group/`.")

    @extend_schema_field(CureStepSerializer(many=True))
    def get_steps(self, group: Group) -> list[dict[str, str]]:
        return [{"text": text, "command": command} for text, command in apart(group.lead.remedy, group.lead.commands)]

    def get_finding_count(self, group: Group) -> int:
        return len(group.findings)

    def get_others(self, group: Group) -> list[str]:
        briefs = group.findings[1 : 1 + OTHERS_NAMED]
        return [str(Finding(kind=each.kind, host=each.host, subject=each.subject)) for each in briefs]

    def get_hosts(self, group: Group) -> list[str]:
        return sorted(_hosts(group))[:NAMES_SHOWN]

    def get_host_count(self, group: Group) -> int:
        return len(_hosts(group))

    @extend_schema_field(EntrySerializer(many=True, allow_null=True))
    def get_changes(self, group: Group) -> Any:
        changes = self.context["changes"].get(group.lead.pk)
        return None if changes is None else EntrySerializer(changes, many=True).data

    def get_acknowledged_by(self, group: Group) -> str:
        return group.lead.acknowledged_by if group.is_acknowledged else ""


def _hosts(group: Group) -> set[str]:
    return {host for finding in group.findings for host in finding.hosts if host}


class StatusNoticeSerializer(serializers.Serializer):
    text = serializers.CharField()
    is_warning = serializers.BooleanField()


class KindTallySerializer(serializers.Serializer):
    kind = serializers.CharField()
    label = serializers.CharField()  # type: ignore[assignment]
    severity = serializers.CharField()
    count = serializers.IntegerField()


class FleetStatusSerializer(serializers.Serializer):
    at = serializers.DateTimeField()
    result = serializers.ChoiceField(Result.values)
    cannot_tell = serializers.CharField(help_text="Why the result is unknown, if it is.")
    notices = StatusNoticeSerializer(many=True, help_text="What is amiss and is no finding, such as alerts that fail.")
    hosts = serializers.DictField(child=serializers.IntegerField(), help_text="Counted by status.")
    findings = serializers.DictField(
        child=serializers.IntegerField(), help_text="Counted by severity, and under `quiet` those of quiet causes."
    )
    kinds = KindTallySerializer(many=True)
    cause_count = serializers.IntegerField()
    causes = CauseSerializer(many=True, help_text="Worst first, then newest first. Quiet ones come last.")
    silences = SilenceSerializer(many=True, help_text="Those in force on these hosts.")


class StatusView(APIView):
    role = Role.VIEWER

    @extend_schema(parameters=[StatusQuerySerializer], responses=FleetStatusSerializer)
    def get(self, request: Request) -> Response:
        """What is wrong now, by cause, with one result for it all."""
        query = StatusQuerySerializer(data=request.query_params)
        check_parameters(request.query_params, dict.fromkeys(query.get_fields(), False) | {"label": True})
        query.is_valid(raise_exception=True)
        asked: dict[str, Any] = dict(query.validated_data)
        labels = dict(label.split("=", 1) for label in asked.pop("label"))
        part = Silence(host=asked.pop("host"), environment=asked.pop("environment"), labels=labels)
        status, reader = read_status(part, **asked), cast(Actor, request.auth)
        if "finding" in asked and not status.cause_count:
            raise exceptions.NotFound(f"No open finding has the ID {asked['finding']}.")
        changes = {group.lead.pk: changes_before(group.lead, reader) for group in status.causes[:CAUSES_TRACED]}
        return Response(FleetStatusSerializer(status, context={"changes": changes}).data)
