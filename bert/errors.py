"""The one exception that commands show without a traceback."""


class UserError(ValueError):
    """A fault in the user's flags or files. The message names the cause, and the remedy if any."""
