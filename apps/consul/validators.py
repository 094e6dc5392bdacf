from django.core.exceptions import ValidationError

from apps.core.validators import validate_certificates  # noqa: F401 - the first migration finds it here
from trimtab_agent.watch.consul.endpoint import BadSetting, checked_url

MOST_AGENT_URLS = 2000


def plain_url(text: object) -> str:
    """The one spelling of an address, by which addresses are compared."""
    try:
        return checked_url(text if isinstance(text, str) else "")
    except BadSetting as error:
        raise ValidationError(str(error)) from None


def plain_urls(texts: object) -> list[str]:
    if not isinstance(texts, list) or len(texts) > MOST_AGENT_URLS:
        raise ValidationError(f"This must be a list of at most {MOST_AGENT_URLS} addresses.")
    urls = []
    for position, text in enumerate(texts, start=1):
        try:
            urls.append(plain_url(text))
        except ValidationError as error:
            raise ValidationError(f"Number {position}: {error.message}") from None
    return list(dict.fromkeys(urls))
