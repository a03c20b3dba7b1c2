"""The errors that users see as one line, with no traceback."""


class InputError(ValueError):
    """An argument, setting or file is unusable. The message names the cause; no state changed."""


class NoSurfaceError(InputError):
    """A label's surface is not in the map. The same call may succeed after more frames."""
