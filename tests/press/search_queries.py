"""Model-written queries: real ones, each with the pages that answer it, and off-topic ones."""

REAL = {
    "loss goes to nan with mixed precision": "fp16-overflow",
    "gpu memory keeps increasing every epoch": "memory-grows-each-step",
    "training freezes on 8 gpus": "mismatched-collectives ddp-unused-parameters",
    "lora weights not updating": "frozen-input-checkpoint stale-optimizer-parameters",
    "loss spike after resume": "inexact-resume",
    "forgot zero_grad": "gradient-not-cleared",
    "how big a batch fits on my card": "memory oom-at-the-peak",
    "flash attention only supports fp16 and bf16": "dtype-at-autocast-edge",
    "deepspeed zero 3 generate": "fsdp-weight-outside-forward",
    "vllm logprobs differ from trainer": "rollout-logprob-mismatch",
    "fragmentation": "allocator",
    "test my triton kernel": "check-your-kernel",
    "how do I install this": "intro",
    "model outputs gibberish after loading": "meta-init-buffers",
    "packing samples attention leaks": "packed-sequence-leak",
    "retain_graph": "backward-twice",
    "learning rate scheduler not working": "schedule-not-applied schedule-too-fast",
    "validation accuracy never changes": "validation-never-changes",
    "batchnorm running stats with checkpointing": "recompute-side-effects",
    "liger": "inplace-cross-entropy fused-head shared-grad-output",
    "gradeint accumulation": "accumulation-mean-of-means",
    "memroy leak": "memory-grows-each-step",
    "chekpointing dropout": "recompute-dropout-mask",
    "deadlcok": "mismatched-collectives",
    "torch.where nan gradient": "nan-through-masks",
    "clip contrastive loss all_gather": "parallel-gradient-factor",
    "why is my model so much worse when I train on four GPUs than on a single one?": (
        "ddp-bypassed parallel-gradient-factor"
    ),
    "I restarted my job from yesterday's checkpoint and the loss suddenly jumped up, any idea "
    "what could be going on?": "inexact-resume",
    "Hi everyone, I'm fine-tuning a Llama on medical notes and after roughly two hours the "
    "process dies because it runs out of memory, although it was fine at the beginning": (
        "memory-grows-each-step oom-at-the-peak"
    ),
    "My colleague says that gradient accumulation should be identical to a bigger batch, but "
    "our curves look different. Who is right?": "accumulation-mean-of-means",
    "we switched from V100 to A100 and use pure bf16 now, and the layer norm weights stay at "
    "exactly one forever": "bf16-lost-updates",
    "what should I do when the whole cluster just sits there at 100% utilisation and nothing "
    "gets printed until NCCL gives up half an hour later": "mismatched-collectives",
    "I wrote a custom Triton kernel for my thesis and it passes the unit tests but gives "
    "garbage when the input is transposed": "strided-kernel-input",
    "is it normal that the GradScaler keeps skipping steps and the scale collapses towards "
    "zero while training my segmentation network?": "fp16-loss-scaling fp16-overflow",
    "our chatbot's perplexity gets terrible on long documents beyond a few thousand tokens, "
    "we use rotary embeddings in bfloat16": "rope-in-bf16",
    "can somebody please tell me why the reward in my GRPO experiment on math puzzles refuses "
    "to improve": "rollout-logprob-mismatch",
    "My cats versus dogs classifier isn't learning anything, the loss is completely flat from "
    "the first epoch": "stale-optimizer-parameters nothing-learns",
    "Mixtral trains happily for a few hundred iterations and then everything becomes NaN": (
        "grouped-mm-unwritten-rows"
    ),
    "how can I find out which line of my script produces the first NaN?": "find-the-line",
    "does torch.compile work together with FSDP and xformers, or am I wasting my weekend?": (
        "compile-fsdp-attention"
    ),
}
OFF_TOPIC = [
    "best pizza in town",
    "weather tomorrow in Paris",
    "how to train my dog to sit",
    "cheap flights to Tokyo",
    "chocolate cake recipe",
    "who won the world cup",
    "react useEffect runs twice",
    "how do I reset my password",
    "kubernetes ingress certificate",
    "weight loss diet plan",
    "git merge conflict",
    "what is the capital of Australia",
    "my car makes a strange noise when I brake",
    "sql join two tables",
    "taylor swift tickets",
    "income tax deadline",
    "asdfghjkl",
    "css center a div",
    "memory foam mattress reviews",
    "train times from London to Leeds",
    "Can you recommend a good book to read on the beach during my holiday next month?",
    "excel pivot table",
    "my printer does not work",
    "meaning of life",
    "I am looking for a small flat near the station with two rooms and a garden",
]
