"""What a webhook's receiver is sent. The rest of the app reaches the formats through FORMATS."""

from apps.alerts.formats.alertmanager import Alertmanager
from apps.alerts.formats.base import Format
from apps.alerts.formats.pagerduty import PagerDuty
from apps.alerts.formats.slack import Slack
from apps.alerts.formats.trimtab import Trimtab
from apps.alerts.models import WebhookFormat

FORMATS: dict[str, Format] = {
    WebhookFormat.TRIMTAB: Trimtab(),
    WebhookFormat.SLACK: Slack(),
    WebhookFormat.PAGERDUTY: PagerDuty(),
    WebhookFormat.ALERTMANAGER: Alertmanager(),
}
