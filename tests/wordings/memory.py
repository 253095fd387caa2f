"""The numbers of an out-of-memory message, and the other signs of book/errors/memory.yml."""

RAISED = {}
ELSEWHERE = {}


def card(request, free, allocated, unused):
    return (
        f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request}. GPU 0 has a "
        f"total capacity of 79.10 GiB of which {free} is free. Process 71 has 78.00 GiB memory "
        f"in use. Of the allocated memory {allocated} is allocated by PyTorch, and {unused} is "
        "reserved by PyTorch but unallocated."
    )


def old_card(request, free, allocated, reserved):
    return (
        f"RuntimeError: CUDA out of memory. Tried to allocate {request} (GPU 0; 23.65 GiB "
        f"total capacity; {allocated} already allocated; {free} free; {reserved} reserved in "
        "total by PyTorch)"
    )


def frame(function, source="run()"):
    return f'  File "/env/site-packages/library.py", line 7, in {function}\n    {source}\n'


FULL = card("512.00 MiB", "100.00 MiB", "77.50 GiB", "600.00 MiB")
HUGE = card("74.19 GiB", "60.00 GiB", "17.00 GiB", "1.00 GiB")
SHARED = card("20.00 MiB", "0 bytes", "9.00 GiB", "100.00 MiB")
HOST = (
    "RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate {} bytes"
)
LOGS = {
    FULL: "The card is full",
    HUGE: "One tensor is too large",
    SHARED: "Something else holds",
    card("2.00 GiB", "1.00 GiB", "58.00 GiB", "19.00 GiB"): "There is enough unused",
    # What is unused would not be enough, even in one piece.
    card("7.00 GiB", "1.00 GiB", "75.00 GiB", "2.00 GiB"): "The card is full",
    old_card("2.00 MiB", "2.56 MiB", "12.35 GiB", "22.33 GiB"): "There is enough unused",
    old_card("2.00 MiB", "1.00 MiB", "22.10 GiB", "22.33 GiB"): "The card is full",
    old_card("2.00 MiB", "1.00 MiB", "2.10 GiB", "2.33 GiB"): "Something else holds",
    old_card("1024.00 GiB", "20.00 GiB", "2.10 GiB", "2.33 GiB"): "One tensor is too large",
    # The numbers are those of the error that ended the run.
    f"{SHARED}\nloss 2.5\nloss 2.4\nloss 2.3\n{HUGE}": "One tensor is too large",
    frame("evaluate") + frame("nested_concat") + FULL: "Evaluation keeps",
    frame("from_pretrained") + FULL: "The weights do not fit",
    frame("_multi_tensor_adam") + FULL: "The optimizer's state",
    frame("forward", "loss = F.cross_entropy(logits, labels)")
    + card("9.00 GiB", "2.00 GiB", "75.00 GiB", "1.00 GiB"): "One tensor is too large",
    # The card was full already, and the loss only came last.
    frame("forward", "loss = F.cross_entropy(logits, labels)") + FULL: "The card is full",
    card("9.00 GiB", "1.00 GiB", "58.00 GiB", "19.00 GiB"): "There is enough unused",
    # Accelerate's cast of the logits is not a move of the model.
    frame("convert_to_fp32") + HUGE: "One tensor is too large",
    'File "module.py", line 9, in _apply\n' + FULL: "The weights do not fit",
    "Map: 100%|####| 5000/5000 [00:09]\nCUDA out of memory.": "The card is full",
    "vllm asleep\nRuntimeError: CUDA Error: out of memory": "The inference engine",
    " 41%|####  | 820/2000 [1:02<1:30, 4.5s/it]\nCUDA out of memory. Tried to allocate 2 MiB": (
        "Memory grows"
    ),
    "CUDA out of memory. Tried to allocate more than 1EB memory": "No tensor is this large",
    HOST.format(2**40): "One tensor or array",
    frame("from_pretrained") + HOST.format(2**20): "The model or the data",
    "Loading checkpoint shards\nKilled\n": "The model or the data",
    "step 900 loss 2.5\nrun.sh: line 4:  8123 Killed  python t.py": "Main memory grows",
    "offload_optimizer=True\ntrain.py exits with return code = -9": "Offloaded weights",
    "Killing subprocess 7\ntrain.py exits with return code = -9": "Offloaded weights",
    "RuntimeError: unable to write to file </torch_18_1>": "The loader's workers ran out",
    "DataLoader worker (pid 7) is killed by signal: Segmentation fault.": "A worker crashed",
    "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.": (
        "The loader's workers ran out of shared"
    ),
    "RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed.": (
        "The loader's workers filled"
    ),
    frame("load_checkpoint") + FULL: "Resuming holds two copies",
    frame("__init__") + FULL: "An earlier model",
    card("1.00 GiB", "100.00 MiB", "74.00 GiB", "1.00 GiB").replace(
        "Process 71 has 78.00", "Including non-PyTorch memory, this process has 78.90"
    ): "The card is full",
    frame("_save") + "MemoryError\nwandb: Waiting for the run to finish": "Offloaded weights",
    "Last State: Terminated\nReason: OOMKilled": "The model or the data",
    "loss 2.5\n1 Workers (tasks / actors) killed due to memory pressure": "Main memory grows",
    frame("evaluate")
    + "RuntimeError: cuda runtime error (2) : out of memory at THCStorage.cu:58": "Evaluation",
    frame("evaluate") + "RuntimeError: CUDA_ERROR_OUT_OF_MEMORY": "Evaluation",
}
