class CommandFailed(Exception):
    """Something that the person at the terminal has to put right. The message says what."""
