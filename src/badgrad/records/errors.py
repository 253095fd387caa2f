"""The one error that the command line reports without a traceback."""


class BookError(Exception):
    """Something that the user can put right; the message says how."""
