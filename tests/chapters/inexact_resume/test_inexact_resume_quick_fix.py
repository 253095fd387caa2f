"""The three blocks of the quick fix, together, continue a run exactly."""

from itertools import islice

import pytest
import torch
from torch import nn

from quick_fixes import blocks
from support import DEVICE

save, load, define_batches = blocks("inexact-resume")
batches_from = define_batches.paste()["batches_from"]
DATASET = torch.linspace(-1, 1, 14 * 4).view(14, 4)  # Three batches of four, and two left over.


def build():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Linear(8, 1)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
    scaler = torch.amp.GradScaler(str(DEVICE), growth_interval=3)
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler, "scaler": scaler}


def train(parts, start, stop):
    model, optimizer, scheduler, scaler = parts.values()
    log = []
    for batch in islice(batches_from(start, DATASET, 4), stop - start):
        loss = model(batch.to(DEVICE)).square().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        scheduler.step()
        log.append((loss.item(), scaler.get_scale()))
    return log


@pytest.mark.parametrize("restart", [3, 4], ids=["between epochs", "inside an epoch"])
def test_a_resumed_run_continues_exactly(restart, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    reference = train(build(), 0, 10)
    stopped = build()
    train(stopped, 0, restart)
    save.paste(step=restart, **stopped)

    usual = build()
    for name in "model", "optimizer":
        usual[name].load_state_dict(torch.load("last.pt")[name])
    assert train(usual, restart, 10) != reference[restart:]

    resumed = build()
    step = load.paste(**resumed)["step"]
    assert train(resumed, step, 10) == reference[restart:]


def test_it_restores_no_more_generators_than_there_are_gpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parts, restored = build(), []
    states = [torch.tensor([gpu]) for gpu in range(4)]
    monkeypatch.setattr(torch.cuda, "get_rng_state_all", lambda: states)
    save.paste(step=0, **parts)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_rng_state_all", restored.extend)
    load.paste(**parts)
    assert restored == states[:2]


def test_it_loads_weights_from_a_gpu_that_is_gone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as saving:
        saving.setattr(torch.serialization, "location_tag", lambda storage: "cuda:63")
        save.paste(step=7, **build())
    with pytest.raises(RuntimeError, match="deserialize object on"):
        torch.load("last.pt")
    assert load.paste(**build())["step"] == 7


def test_each_epoch_has_a_new_order_without_repeats():
    stream = batches_from(0, range(14), 4)
    first, second = (torch.cat(list(islice(stream, 3))).tolist() for _ in range(2))
    assert len(set(first)) == len(set(second)) == 12
    assert first != second
