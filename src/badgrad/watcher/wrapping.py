"""Run code before and after a function for which PyTorch has no hook, until `undo` closes."""

from contextlib import ExitStack
from functools import wraps
from typing import Any
from unittest.mock import patch

from torch.compiler import is_compiling


def wrap(
    undo: ExitStack,
    owner: Any,
    name: str,
    before: Any = None,
    after: Any = None,
    when_compiling: bool = False,
) -> None:
    """`after` gets the result, and then the arguments."""
    function = getattr(owner, name)

    @wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        listens = when_compiling or not is_compiling()
        if before and listens:
            before(*args, **kwargs)
        result = function(*args, **kwargs)
        if after and listens:
            after(result, *args, **kwargs)
        return result

    undo.enter_context(patch.object(owner, name, watched))


def wrap_overrides(
    undo: ExitStack, base: Any, name: str, before: Any = None, after: Any = None
) -> None:
    """Wrap a method in every subclass that has its own, also one that is defined later."""
    earlier, wrapped = vars(base).get("__init_subclass__"), set()

    def visit(kind: Any) -> None:
        def outermost(listener: Any, self_at: int) -> Any:
            def listen(*args: Any, **kwargs: Any) -> None:
                if getattr(type(args[self_at]), name) is vars(kind)[name]:  # And not super().
                    listener(*args, **kwargs)

            return listener and listen

        if name in vars(kind) and kind not in wrapped:
            wrapped.add(kind)
            wrap(undo, kind, name, outermost(before, 0), outermost(after, 1))
        for subclass in kind.__subclasses__():
            visit(subclass)

    def visit_new(kind: Any, /, **options: Any) -> None:
        hook = earlier.__get__(None, kind) if earlier else super(base, kind).__init_subclass__
        hook(**options)
        visit(kind)

    visit(base)
    undo.enter_context(patch.object(base, "__init_subclass__", classmethod(visit_new)))
