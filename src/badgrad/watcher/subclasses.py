"""Listen to a method that subclasses override, such as a scheduler's `step`."""

from collections.abc import Callable
from contextlib import ExitStack
from types import FunctionType
from typing import Any
from weakref import WeakSet

from badgrad.measure.unseen import Listener, wrap


def wrap_overrides(
    undo: ExitStack,
    guard: Callable[[Listener], Listener],
    base: Any,
    name: str,
    before: Listener | None = None,
    after: Listener | None = None,
) -> None:
    """Wrap a method in every subclass that has its own, also one that is defined later."""
    earlier = vars(base).get("__init_subclass__")
    wrapped: WeakSet[type] = WeakSet()

    def visit(kind: Any) -> None:
        def outermost(listener: Any, self_at: int) -> Any:
            def listen(*args: Any, **kwargs: Any) -> None:
                if getattr(type(args[self_at]), name) is vars(kind)[name]:  # And not super().
                    listener(*args, **kwargs)

            return listener and guard(listen)

        if isinstance(vars(kind).get(name), FunctionType) and kind not in wrapped:
            wrapped.add(kind)
            wrap(undo, kind, name, outermost(before, 0), outermost(after, 1))
        for subclass in type.__subclasses__(kind):
            visit(subclass)

    def visit_new(kind: Any, /, **options: Any) -> None:
        hook = earlier.__get__(None, kind) if earlier else super(base, kind).__init_subclass__
        hook(**options)
        guard(visit)(kind)

    visit(base)
    base.__init_subclass__ = classmethod(visit_new)
    if earlier:
        undo.callback(setattr, base, "__init_subclass__", earlier)
    else:
        undo.callback(delattr, base, "__init_subclass__")
