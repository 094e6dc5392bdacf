"""`since` and `until`, as every history takes them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from django import forms
from django.db.models import Q
from django.utils import timezone

from trimtab_agent.shared.durations import parse_typed_duration
from trimtab_agent.shared.text import quoted

_EXAMPLES = "2027-01-31T06:00:00Z, a date, or an age such as 30m, 2h or 7d"
SINCE_HELP = f"At or after this time: {_EXAMPLES}. A time with no zone is UTC."
UNTIL_HELP = "At or before this time, written like `since`."
_AGE = re.compile(r"\d.*[a-z]", re.ASCII)  # a bare 0 is more likely the epoch than an age
_DATED = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)  # Python would also read some counts of milliseconds as dates
_LOST_PLUS = re.compile(r"(:\d\d(?:\.\d+)?) (\d\d(?::?\d\d)?)$")  # a URL turns an unescaped + into a space


def parse_moment(text: str) -> datetime:
    """Raises ValueError, or OverflowError for one beyond the calendar."""
    if text.lower() == "now":
        return timezone.now()
    if not _DATED.match(text):
        if not _AGE.fullmatch(text):
            raise ValueError(text)
        return timezone.now() - timedelta(seconds=parse_typed_duration(text))
    moment = datetime.fromisoformat(_LOST_PLUS.sub(r"\1+\2", text.upper().replace(" UTC", "Z")))
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


class MomentField(forms.Field):
    def to_python(self, value: Any) -> datetime | None:
        text = (value or "").strip()
        try:
            return parse_moment(text) if text else None
        except (ValueError, OverflowError):
            raise forms.ValidationError(f"{quoted(text)} is not a time. Give one like {_EXAMPLES}.") from None


class PeriodForm(forms.Form):
    since = MomentField(required=False)
    until = MomentField(required=False)

    def clean(self) -> None:
        since, until = self.cleaned_data.get("since"), self.cleaned_data.get("until")
        if since and until and until < since:
            self.add_error("until", f"This is before since, which is {since:%Y-%m-%d %H:%M:%S} UTC.")


def within(field: str, since: datetime | None = None, until: datetime | None = None) -> Q:
    """Both ends count."""
    return Q(**{f"{field}__{lookup}": end for lookup, end in (("gte", since), ("lte", until)) if end})
