"""The one exception family that users see."""


class CrossviewError(Exception):
    """Bad input or a bad set-up. The message is one line that names the cause and says what to do."""
