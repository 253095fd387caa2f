"""Tell an exception of the code under test from one of the checker's own."""

from collections.abc import Iterator
from contextlib import contextmanager

MARK = "_badgrad_from_user_code"


@contextmanager
def blaming(*, user_code: bool) -> Iterator[None]:
    """The innermost block decides, since our modes run inside their code."""
    try:
        yield
    except Exception as error:
        vars(error).setdefault(MARK, user_code)
        raise


def came_from_user_code(error: Exception) -> bool:
    return bool(vars(error).get(MARK))
