"""Messages of DTensor, pipelines and Megatron."""

import torch
from safetensors.torch import save
from torch import nn, ones
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from wordings.ddp import first_of_two_ranks


def placed(placement, name="tp"):
    mesh = init_device_mesh("cpu", (2,), mesh_dim_names=(name,))
    return DTensor.from_local(ones(3, 3), mesh, [placement])


def without_rule():
    with torch.library._scoped_library("wordings_sharded", "DEF") as library:
        library.define("copy(Tensor x) -> Tensor")
        library.impl("copy", torch.clone, "CompositeExplicitAutograd")
        torch.ops.wordings_sharded.copy(placed(Shard(0)))


def uneven_columns():
    mesh = init_device_mesh("cpu", (2,))
    fully_shard(nn.Linear(3, 2, bias=False), mesh=mesh, shard_placement_fn=lambda _: Shard(1))


def stage_given_text():
    PipelineStage(nn.Linear(2, 2), 0, 2, torch.device("cpu"), input_args=("text",))


ON_TWO_RANKS = {
    "Invalid mesh_dim_names": lambda: placed(Shard(0)).device_mesh["ep"],
    "Cannot slice a DeviceMesh": lambda: init_device_mesh("cpu", (2,))["ep"],
    "Mesh dimension": lambda: placed(Shard(0)).device_mesh.get_group("ep"),
    "Sharding propagation": lambda: placed(Shard(0)).view(3, 2, 3),
    "Cannot unflatten unevenly": lambda: placed(Shard(0)).view(3, 2, 3),
    "does not have a sharding": without_rule,
    "in-place operations that": lambda: placed(Partial()).clamp_(0),
    "All operands in": lambda: torch.stack([placed(Replicate()), placed(Replicate(), "ep")]),
    "DTensor does not support cross": lambda: placed(Shard(0)).equal(placed(Shard(0), "ep")),
    "Attempted to access the data pointer": lambda: save({"weight": placed(Shard(0))}),
    "Mesh should not be": lambda: init_device_mesh("cpu", (4,)),
    "FSDP does not support uneven": uneven_columns,
    "PipeliningMetadataError": stage_given_text,
}
RAISED = {start: first_of_two_ranks()(action) for start, action in ON_TWO_RANKS.items()}
RAISED["'Tensor' object has no attribute 'to_local'"] = lambda: torch.ones(1).to_local()
ELSEWHERE = {
    "it is a frame with its message": ["tensor/parallel/style.py"],
    "only CUDA raises it": ["AssertionError: inputs need"],
    "it needs real ranks, whose backend checks the sizes": ["Split sizes doesn't"],
    "it needs Megatron": [
        "must be a multiple of tensor_model",
        "should be divisible by ... pipeline",
        "First dimension of the tensor",
        "is not divisible by micro",
        "parallel group is not",
        "Communication call has not",
        "AttributeError: ... object has no attribute 'main_grad'",
        "performance may degrade",
        "Cannot use sequence parallelism",
    ],
}
MIXED = "got mixed torch.Tensor and DTensor"
LOGS = {
    f"RuntimeError: aten._foreach_norm.Scalar: {MIXED}": "Some weights are DTensors",
    f"RuntimeError: aten.copy_.default: {MIXED}": "A plain tensor was copied",
    "RuntimeError: ('Attempted to flatten sharded dimension 1, '": "A view merges",
    "RuntimeError: Cannot flatten unevenly sharded tensor: dimension 0": "A view merges",
    "NotImplementedError: Operator aten.view.dtype does not have a sharding strategy "
    "registered.": "DTensor has no rule",
    "ValueError: Cannot run aten.add.Tensor on inputs with different meshes: got DeviceMesh": (
        "The op joins"
    ),
    "RuntimeError: aten.add_.Tensor: in-place operations that require placement changes "
    "are not supported.": "An in-place update",
    "in _sdpa_handler\nAssertionError: inputs need to be redistributed": "Context-parallel",
    "RuntimeError: redistribute from S(0) to P(sum) not supported yet": "An input has another",
    "AssertionError: 14 is not divisible by 4": "The parallel size does not",
    "RuntimeError: world_size (8) is not divisible by 6": "The number of processes",
    "AssertionError: Invalid parallel dims: dp(2) * tp(8) != WORLD_SIZE(8)": "The number of",
    "AssertionError: global batch size (12) is not divisible by micro batch size (1) times "
    "data parallel size (8)": "The batch cannot",
    "AssertionError: Number of layers should be divisible by the pipeline parallel size": (
        "The layers cannot"
    ),
    "AssertionError: sub-sequence length not aligned to 2 * cp_size": "A sequence is split",
    "PipeliningShapeError: Stage 0 forward inputs: value 0 has a shape mismatch": "A pipeline",
    "AssertionError: data parallel group with context parallel combined is not initialized": (
        "Megatron's code ran"
    ),
    "Exception: cuda rng state model-parallel-rng is not added": "Megatron's code ran",
    "ValueError: Mesh 'tp' is not available.": "The code asks for a kind",
    "RuntimeError: All operands in aten.stack.default must have the same mesh": (
        "The op joins tensors"
    ),
    "ValueError: Could not run pointwise computation across different mesh: Found": (
        "The op joins tensors"
    ),
    "ValueError: Linear.x: input DTensor has placements (Shard(dim=1),), but": (
        "An input has another placement"
    ),
    "AssertionError: The dimension to split (1533) is not a multiple of world size "
    "(2)": "A sequence is split",
    "AttributeError: 'Parameter' object has no attribute 'placements'": (
        "This weight or buffer was never"
    ),
    'File "integrations/tensor_parallel.py", line 9, in f\n'
    "    x = inputs[0]\n"
    "IndexError: tuple index out of range": "The parallel plan does not fit",
    "RuntimeError: num_stages (2) must divide distributed world size (1)": "The number of pro",
}
