"""The two ways in which a check does not pass. Each carries a sentence for the person who uploaded the image."""

from apps.hypervisors.images.sizes import in_units


class Unfit(Exception):
    """The image's fault."""


class CannotCheck(Exception):
    """The server's fault, which says nothing about the image."""


def require_within(end: int, size: int, what: str) -> None:
    if end > size:
        raise Unfit(f"The file is truncated: {what} runs to byte {end:,}, but the file ends at {size:,}.")


def require_allowed_size(virtual_size: int, most: int) -> None:
    if virtual_size > most:
        raise Unfit(f"Its virtual size is {in_units(virtual_size)}, over this server's limit of {in_units(most)}.")
