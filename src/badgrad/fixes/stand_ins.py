"""Replace the `forward` of one module, in a way that follows every kind of copy of it.

This file also runs on torch 2.3.
"""

import inspect
from collections.abc import Callable
from types import MethodType
from typing import Any

from torch import nn

REPLICATE = "_replicate_for_data_parallel"  # Private, and PyTorch offers no hook.


class StandIn:
    """A method of one module. Unlike a real bound method, it survives pickling.

    A library that wraps a method, as accelerate does for mixed precision, wraps its `__func__`
    and binds that again. So `__func__` must not refer to the module, or a later copy of the
    module would compute with the original's weights.
    """

    def __init__(self, module: Any) -> None:
        self.module = module

    def function(self) -> Callable[..., Any]:
        """What to call, with the module as the first argument."""
        raise NotImplementedError

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function()(self.__self__, *args, **kwargs)

    @property
    def __self__(self) -> Any:
        return self.module

    @property
    def __func__(self) -> Callable[..., Any]:
        function = self.function()

        def forward(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            return function(module, *args, **kwargs)

        # The Trainer picks its columns by the signature, and `generate` its arguments.
        signature = inspect.signature(type(self.__self__).forward)
        vars(forward).update(__signature__=signature, stand_in=type(self))
        return forward

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(MethodType(self.__func__, self.__self__))

    @property
    def __code__(self) -> Any:
        """`torch.export` reads this."""
        return type(self.__self__).forward.__code__

    def install(self, name: str = "forward") -> None:
        vars(self.__self__).update({REPLICATE: self.replicate, name: self})

    def replicate(self) -> Any:
        """`nn.DataParallel` copies a module's `__dict__`, so bind the methods in it afresh."""
        module = self.__self__
        replica = getattr(type(module), REPLICATE)(module)
        for name, value in vars(module).items():
            if isinstance(value, StandIn | MethodType) and value.__self__ is module:
                vars(replica)[name] = MethodType(value.__func__, replica)
        return replica

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickle keeps only the name of a method that a library made from `__func__`.

        It looks that name up while the module is still empty, and must find this.
        """
        vars(self).update(state)
        self.install()


def put_back(module: nn.Module, original: Any) -> None:
    """Take a stand-in out, given the `forward` that it replaced."""
    del module.forward
    vars(module).pop(REPLICATE, None)
    if isinstance(original, StandIn):
        original.install()
    elif module.forward != original:  # Another library had replaced it before us.
        module.forward = original


def kind_of_stand_in(method: Any) -> type | None:
    """The class of the stand-in that `method` is, or that another library made it from."""
    return getattr(inspect.unwrap(getattr(method, "__func__", method)), "stand_in", None)


def unbound(method: Any, module: nn.Module) -> Callable[..., Any]:
    """A `forward` of `module`, as a function that takes whichever module it is to run on."""
    if isinstance(method, StandIn):
        return method.function()
    if isinstance(method, MethodType) and method.__self__ is module:
        return method.__func__
    return lambda _, /, *args, **kwargs: method(*args, **kwargs)  # A closure follows no copy.
