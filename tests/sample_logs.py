"""Model-written logs, each with its likeliest cause and whether that is certain."""

IN_PLACE = (
    "RuntimeError: one of the variables needed for gradient computation has been modified by "
    "an inplace operation: [torch.cuda.HalfTensor [4096, 768]], which is output 0 of Tanh"
)
COUNT = (
    "CheckpointError: A different number of tensors was saved during the "
    "original forward and recomputation.\nNumber of tensors saved during recomputation: "
)
METADATA = (
    "CheckpointError: Recomputed values for the following tensors have different metadata than "
    "during the forward pass.\n"
    "saved metadata: {{'shape': torch.Size([64]), 'dtype': torch.bfloat16}}\n"
    "recomputed metadata: {{'shape': torch.Size([{}]), 'dtype': torch.{}}}"
)
TIMEOUT = (
    "[E ProcessGroupNCCL.cpp:467] [Rank 1] Watchdog caught collective operation timeout: "
    "WorkNCCL(SeqNum=912, OpType={}, NumelIn={}, NumelOut=8, Timeout(ms)=600000)\n"
)
HANG = TIMEOUT.format("ALLREDUCE", 6553600)
MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 112.00 MiB."
DTYPES = "RuntimeError: expected scalar type Half but found Float"
TWICE = "RuntimeError: Expected to mark a variable ready only once."
UNSCALE = "ValueError: Attempting to unscale FP16 gradients."
NO_INPUT = "UserWarning: None of the inputs have requires_grad=True. Gradients will be None\n"
NO_CHECKS = "AssertionError: No inf checks were recorded for this optimizer."
VIEW = "RuntimeError: view size is not compatible with input tensor's size and stride"


def frame(path, function):
    return f'  File "/env/{path}.py", line 7, in {function}\n'


CUSTOM = frame("torch/autograd/function", "apply") + frame("ops", "backward")
LOGS = {
    IN_PLACE: ("inplace-on-saved-tensor", False),
    f"Applying Liger kernels\n{IN_PLACE}": ("inplace-cross-entropy", False),
    COUNT + "0": ("swiglu-checkpoint-amp", False),
    COUNT + "31": ("The recomputation took", False),
    METADATA.format(128, "bfloat16"): ("recompute-side-effects", False),
    METADATA.format(0, "bfloat16"): ("ZeRO-3 emptied", False),
    METADATA.format(64, "float32"): ("The recomputation ran in another", False),
    "step 1 | train/Loss: NaN | lr 3.0e-4": ("fp16-overflow", False),
    "fp8_format: hybrid, fp8=True\nstep 1 | lm loss: nan": ("fp8-pipeline-nan", False),
    "fp8 ........ None\nstep 1 | lm loss: nan": ("fp16-overflow", False),
    "{'loss': 1.92, 'grad_norm': nan, 'epoch': 0.1}": ("nan-through-masks", False),
    "bf16=True\nloss: 2.5\nloss: 9.1\nLoss is nan, stopping": ("Training diverged", False),
    MEMORY: ("oom-at-the-peak", False),
    "  0%|          | 0/500 [00:03<?, ?it/s]\n" + MEMORY: ("selective-checkpoint-oom", False),
    "num_experts=8\nstep 2 | loss: nan": ("grouped-mm-unwritten-rows", False),
    "num_experts=None\nstep 2 | loss: nan": ("fp16-overflow", False),
    "overlap_comm: true\nstep 2 | loss: nan": ("async-buffer-race", False),
    "overlap_comm: false\nstep 2 | loss: nan": ("fp16-overflow", False),
    frame("transformers/utils", "nested_concat") + MEMORY: ("oom-at-the-peak", False),
    DTYPES: ("Some weights are float32", False),
    CUSTOM + DTYPES: ("autocast-custom-function", False),
    VIEW: ("Plain code", False),
    CUSTOM + VIEW: ("strided-kernel-input", False),
    TWICE: ("ddp-marked-ready-twice", False),
    frame("torch/utils/checkpoint", "backward") + TWICE: ("ddp-marked-ready-twice", True),
    UNSCALE: ("fp16-loss-scaling", True),
    f"KeyError: 'lrr'\n{'a long wait ' * 60}\n{UNSCALE}": ("fp16-loss-scaling", False),
    NO_INPUT: ("frozen-input-checkpoint", False),
    NO_CHECKS: ("stale-optimizer-parameters", False),
    NO_INPUT + NO_CHECKS: ("frozen-input-checkpoint", False),
    HANG: ("ddp-unused-parameters", False),
    TIMEOUT.format("_ALLGATHER_BASE", 4096): ("mismatched-collectives", False),
    TIMEOUT.format("ALLREDUCE", 1): ("One rank was still busy", False),
    f"ImportError: no apex\n{'a long wait ' * 60}\n{HANG}": ("ddp-unused-parameters", False),
    HANG + MEMORY: ("oom-at-the-peak", False),
}
# A message in the source around a frame was not raised.
QUOTED = (
    "    211 if param.grad.dtype == torch.float16:\n"
    '    212     raise ValueError("Attempting to unscale FP16 gradients.")\n'
    "--> 213 if param.grad.is_sparse:\n"
)
HEALTHY = [
    "Epoch Training Loss Validation Loss\n1 0.5 0.4\nNaN count: 0",
    "val_error: 0.2 precision: nan torch.float32 and torch.bfloat16 on cuda:0 and cpu",
    "Epoch Training Loss Validation Loss Pearson\n1 0.512300 0.498100 nan",
    "model: torch.bfloat16 on cuda:0, optimizer: torch.float32 on cpu",
    "step 3 loss 2.51 nan_count 0",
    "loss: nanoGPT baseline",
    "computing the loss\nchecking for nan",
    "lm loss: 0.73 | grad norm: 0.75 | number of nan iterations: 0",
    "best_val_loss=inf max_grad_norm=inf\nNo NaN detected in loss",
    "Trying to read through the graph a second time",
    "one of the variables needed for gradient computation has been deleted",
    QUOTED,
    "Exception ignored in: <function Writer.__del__>\n"
    + frame("writer", "__del__")
    + "AttributeError: 'NoneType' object has no attribute 'close'",
    # Float16 runs that skip a step now and then.
    "OVERFLOW! Rank 0 Skipping step. Attempted loss scale: 65536, reducing to 32768\nloss 2.4",
    "Gradient overflow.  Skipping step, loss scaler 0 reducing loss scale to 16384.0",
    "fp16=True\nUserWarning: Detected call of `lr_scheduler.step()` before `optimizer.step()`.",
    "".join(
        f"{{'loss': 2.1, 'grad_norm': {norm}}}\n" for norm in ("nan", 3.2, "inf", 2.9, "nan")
    ),
]
