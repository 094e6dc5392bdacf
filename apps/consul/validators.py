import ssl

from django.core.exceptions import ValidationError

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


def validate_certificates(pem: str) -> None:
    if "PRIVATE KEY" in pem:
        raise ValidationError("This holds a private key. Give only the CA's certificate.")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, TypeError, ValueError):
        raise ValidationError("This must be one or more certificates in PEM form.") from None
