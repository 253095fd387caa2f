"""Watch weights being cast. Autocast's cache has no public view, but a miss is an op."""

from torch import nn

from badgrad.measure.ops import Call, OpRecorder


def weight_casts(model: nn.Module) -> OpRecorder[int]:
    """Notes the bytes that each cast of a parameter moves."""
    weights = {id(weight) for weight in model.parameters()}

    def note(call: Call) -> int | None:
        is_cast = call.name == "_to_copy" and id(call.args[0]) in weights
        return call.args[0].nbytes + call.result.nbytes if is_cast else None

    return OpRecorder(note)
