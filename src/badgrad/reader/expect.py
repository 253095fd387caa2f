"""Expectations that fail the notebook when the bug does not appear."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor


class BugNotReproduced(AssertionError):
    """A chapter's bug did not appear. With newer libraries, it may have been fixed."""


def must_reproduce(appeared: bool, claim: str) -> None:
    """Assert that a silent bug showed itself. `claim` says what should have happened."""
    if not appeared:
        raise BugNotReproduced(f"expected that {claim}")


@contextmanager
def must_raise(kind: type[Exception], *, match: str) -> Iterator[None]:
    """Require an error of this type whose message matches, and print its first line."""
    try:
        yield
    except kind as error:
        if not re.search(match, str(error)):
            raise AssertionError(
                f"expected a message matching {match!r}, got: {error}"
            ) from error
        print(f"{type(error).__name__}: {str(error).splitlines()[0].split(' Hint: ')[0]}")
    else:
        raise BugNotReproduced(
            f"expected {kind.__name__} matching {match!r}; nothing was raised"
        )


def relative_error(actual: Tensor, exact: Tensor) -> float:
    """The norm of the difference over the norm of `exact`. Infinite if either holds a NaN."""
    if actual.shape != exact.shape:
        raise ValueError(f"shapes differ: {tuple(actual.shape)} and {tuple(exact.shape)}")
    actual, exact = actual.detach().double(), exact.detach().double()
    difference = (actual - exact.to(actual.device)).norm()
    if difference == 0:
        return 0.0
    infinity = float("inf")
    return float((difference / exact.norm()).nan_to_num(nan=infinity, posinf=infinity))
