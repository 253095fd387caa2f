"""Tell an exception of the code under test from one of the checker's own."""

from collections.abc import Iterator
from contextlib import contextmanager

MARK = "_badgrad_theirs"


@contextmanager
def blaming(*, theirs: bool) -> Iterator[None]:
    """The innermost block decides, since our modes run inside their code."""
    try:
        yield
    except Exception as error:
        vars(error).setdefault(MARK, theirs)
        raise


def is_theirs(error: Exception) -> bool:
    return bool(vars(error).get(MARK))
