"""The arguments of `check`, validated."""

from collections.abc import Collection, Iterable, Mapping
from numbers import Real

from badgrad.checker.probes import GIVEN, PROBES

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


def choose(
    probes: Iterable[str] | None, skip: Iterable[str], given: Collection[str]
) -> list[str]:
    """A promise is checked even if `probes` leaves it out."""
    if probes is None:
        wanted = {name for name in PROBES if name not in GIVEN or name in given}
    elif not (wanted := names_of_probes("probes", probes)):
        raise ValueError(f"probes must name some of {', '.join(PROBES)}; got none")
    wanted |= set(given) - {"reference"}
    skipped = names_of_probes("skip", skip)
    if clash := skipped.intersection(given):
        raise ValueError(f"skip leaves out {min(clash)}, which {min(clash)}= asks for")
    if not wanted - skipped:
        raise ValueError("skip leaves no probe to run")
    return [name for name in PROBES if name in wanted - skipped]


def names_of_probes(option: str, value: Iterable[str]) -> set[str]:
    names = [value] if isinstance(value, str) else list(value or ())
    if unknown := [name for name in names if not isinstance(name, str) or name not in PROBES]:
        raise ValueError(f"{option} must name some of {', '.join(PROBES)}; got {unknown[0]!r}")
    return set(names)


def allowance(seconds: object) -> float:
    if seconds is None:
        return DEFAULT_SECONDS
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not float(seconds) >= 0:
        raise ValueError(f"seconds must be a number that is not negative, got {seconds!r}")
    return float(seconds)
