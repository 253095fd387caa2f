"""Labels that are out of range, or all ignored, do what they do in PyTorch."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import badgrad
from badgrad.fixes.linear_cross_entropy import chunks_save_memory
from badgrad.measure.traffic import count_traffic
from support import DEVICE, environment

LOSSES = {
    "logits": lambda x, head, *rest, **kw: badgrad.cross_entropy(x @ head.T, *rest, **kw),
    "head": badgrad.linear_cross_entropy,
}
each_loss = pytest.mark.parametrize("loss", LOSSES)
raises_at_once = pytest.mark.skipif(DEVICE == "cuda", reason="it would end the CUDA context")


def batch(dtype=torch.float32):
    x, head = (torch.randn(n, 2, device=DEVICE, dtype=dtype).requires_grad_() for n in (8, 37))
    assert chunks_save_memory(x, head)
    return x, head, torch.arange(8, device=DEVICE)


@raises_at_once
@each_loss
@pytest.mark.parametrize("bad", [-1, 37, 2**32, 2**32 + 5, -(2**62)])
@pytest.mark.parametrize(
    "options", [{}, {"reduction": "none", "weight": torch.ones(37), "label_smoothing": 0.1}]
)
def test_a_target_out_of_range_raises(loss, bad, options):
    x, head, target = batch()
    target[0], target[-1] = -100, bad
    with pytest.raises(IndexError, match=f"Target {bad} is out of bounds.*from 0 to 36"):
        LOSSES[loss](x, head, target, **options)


@raises_at_once
@each_loss
def test_it_raises_when_compiled_and_when_another_index_is_ignored(loss):
    x, head, target = batch()
    target[3] = -100
    with pytest.raises(IndexError, match="Target -100"):
        torch.compile(LOSSES[loss], backend="aot_eager")(x, head, target, ignore_index=99)


@each_loss
def test_the_check_does_not_wait_for_the_device(loss):
    x, head, target = batch()
    with count_traffic() as traffic:
        LOSSES[loss](x, head, target).backward()
    assert traffic.host_syncs == 0


@pytest.mark.gpu
@pytest.mark.parametrize(
    "call", ["cross_entropy(x @ head.T, target)", "linear_cross_entropy(x, head, target)"]
)
def test_on_cuda_it_is_a_device_side_assert_with_no_wait(call):
    code = f"""
import torch, badgrad
x, head = torch.randn(8, 2, device="cuda"), torch.randn(37, 2, device="cuda")
target = torch.arange(8, device="cuda")
badgrad.{call}
torch.cuda.set_sync_debug_mode("error")
badgrad.{call}
torch.cuda.set_sync_debug_mode("default")
print("sound labels pass", flush=True)
target[5] = 37
badgrad.{call}
torch.cuda.synchronize()
"""
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert "sound labels pass" in done.stdout, done.stderr
    assert done.returncode and "target out of bounds" in done.stdout + done.stderr


@each_loss
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_sum_over_no_label_divided_by_their_count_has_zero_gradients(loss, dtype):
    x, head, target = batch(dtype)
    target.fill_(-100)
    ours = LOSSES[loss](x, head, target, reduction="sum") / 0
    exact = F.cross_entropy(x @ head.T, target, reduction="sum") / 0
    grads = [torch.autograd.grad(each, [x, head]) for each in (ours, exact)]
    assert ours.isnan() and exact.isnan()
    torch.testing.assert_close(*grads, rtol=0, atol=0)


@each_loss
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_a_mean_over_labels_of_no_weight_is_nan(loss, smoothing):
    x, head, target = batch()
    weight = torch.ones(37, device=DEVICE).index_fill(0, target, 0)
    options = {"weight": weight, "label_smoothing": smoothing}
    assert F.cross_entropy(x @ head.T, target, **options).isnan()
    ours = LOSSES[loss](x, head, target, **options)
    assert ours.isnan()
    (grad,) = torch.autograd.grad(ours, head)
    assert (grad == 0).all() if loss == "head" else grad.isnan().all()
