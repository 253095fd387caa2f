"""The arguments of `check`, validated."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from badgrad.checker.probes import GIVEN, PROBES
from badgrad.checker.report import Finding

DEFAULT_SECONDS = 60.0


def validate(fn: object, args: object, kwargs: object, reference: object) -> None:
    for name, value, valid, needed in (
        ("fn", fn, callable(fn), "a module or a callable"),
        ("args", args, isinstance(args, tuple | list), "a tuple of positional arguments"),
        ("kwargs", kwargs, isinstance(kwargs, Mapping | None), "a dict or None"),
        ("reference", reference, reference is None or callable(reference), "callable or None"),
    ):
        if not valid:
            raise TypeError(f"{name} must be {needed}, got {type(value).__name__}")


def choose(probes: Iterable[str] | None, given: Mapping[str, Any]) -> list[str]:
    """A promise is checked even if `probes` leaves it out."""
    if probes is None:
        return [name for name in PROBES if name not in GIVEN or name in given]
    wanted = [probes] if isinstance(probes, str) else list(probes)
    if not wanted or set(wanted) - set(PROBES):
        raise ValueError(f"probes must name some of {', '.join(PROBES)}; got {wanted}")
    return [name for name in PROBES if name in wanted or name in given.keys() - {"reference"}]


def expectations(expect: Any) -> list[str]:
    """Each as a probe's name, or as `probe: tensor`."""
    names = []
    for entry in [expect] if isinstance(expect, str | Finding) else expect or ():
        if isinstance(entry, Finding):
            entry = entry.probe, entry.tensor
        if isinstance(entry, tuple) and len(entry) == 2:
            entry = "{}: {}".format(*entry)
        if not isinstance(entry, str) or entry.partition(": ")[0] not in PROBES:
            raise ValueError(
                f'expect takes findings, names of probes, or "probe: tensor"; got {entry!r}. '
                f"The probes are {', '.join(PROBES)}"
            )
        names.append(entry)
    return names


def allowance(seconds: object) -> float:
    if seconds is None:
        return DEFAULT_SECONDS
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not float(seconds) >= 0:
        raise ValueError(f"seconds must be a number that is not negative, got {seconds!r}")
    return float(seconds)
