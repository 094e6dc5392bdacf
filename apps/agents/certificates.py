"""Warns of the certificates that agents rely on, before they end."""

from collections.abc import Sequence
from datetime import timedelta

from django.utils import timezone

from apps.agents.models import EndingCertificate
from apps.core import clocks
from apps.core.changes import writing
from apps.findings.actions import report
from apps.findings.kinds import Kind
from apps.findings.observations import Cause, Observation, Place, facts

NOTICE = timedelta(days=21)  # less than the 30 days at which ACME clients renew
LOOK_SECONDS = 5
_FORGOTTEN_AFTER = 6 * LOOK_SECONDS  # web processes can have different files, so each vouches for its own


def note_in_use(certificates: Sequence[EndingCertificate], replaced: Sequence[str] = ()) -> None:
    """Takes those that this web process relies on, and the fingerprints of those that it no longer does."""
    ending = [each for each in certificates if each.ends_at - timezone.now() < NOTICE]
    if not ending and not EndingCertificate.objects.exists():
        return
    with writing():
        now = clocks.listened()
        EndingCertificate.objects.filter(pk__in=replaced).delete()
        EndingCertificate.objects.filter(heard__lt=now - _FORGOTTEN_AFTER).delete()
        for each in ending:
            each.heard = now
            each.save()
        report("certificates", map(_observation, EndingCertificate.objects.order_by("-ends_at")))


def _observation(certificate: EndingCertificate) -> Observation:
    when = f"{certificate.ends_at:%Y-%m-%d %H:%M} UTC"
    if certificate.ends_at <= timezone.now():
        cause = f"The certificate {certificate} ended on {when}, so agents and browsers refuse this server."
    else:
        cause = f"The certificate {certificate} ends on {when}. From then on, agents and browsers refuse this server."
    return Observation(
        Kind.CERTIFICATE_EXPIRING,
        Place(),
        subject=certificate.name,
        cause=cause,
        remedy=certificate.remedy,
        shared_cause=Cause(f"certificate {certificate}"),
        evidence=facts({"Ends": when, "SHA-256": certificate.fingerprint}),
    )
