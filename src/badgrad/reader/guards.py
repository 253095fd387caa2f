"""The dispatcher's state. It has no public API, so the private ones are kept here."""

import torch

# The very guard that xformers' C++ uses.
below_autograd = torch._C._AutoDispatchBelowADInplaceOrView


def excluded_keys() -> list[str]:
    """Which of autograd's dispatch keys this thread now skips."""
    return [
        name
        for name in ("AutogradFunctionality", "ADInplaceOrView")
        if torch._C._dispatch_tls_is_dispatch_key_excluded(getattr(torch._C.DispatchKey, name))
    ]
