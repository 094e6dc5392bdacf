"""Commands inside a sentence, which a page shows apart from it."""

from collections.abc import Iterator, Sequence


def apart(text: str, commands: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each stretch of prose, with the command that follows it, if one does.

    The commands are named beside the text, in its order. No mark within it would do, since it quotes users' words.
    """
    for command in commands:
        prose, found, rest = text.partition(command)
        if found:
            yield prose.strip(), command
            text = rest
    if text.strip():
        yield text.strip(), ""
