"""A checkpoint of only the model and the optimizer does not continue the same run."""

import tempfile

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.set_default_device(device)
print("device:", device)

folder = tempfile.TemporaryDirectory()  # So that no checkpoint of yours is overwritten.
path = f"{folder.name}/last.pt"


def job(stop: int, resume: str = "") -> tuple[float, float]:
    torch.manual_seed(0)
    model = nn.Linear(32, 1)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.3)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / 200)
    start = 0
    if resume:
        saved = torch.load(path, map_location="cpu")
        start = saved["step"]
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    if resume == "everything":  # The remedy. Leaving these three lines out is the bug.
        scheduler.load_state_dict(saved["scheduler"])
        torch.set_rng_state(saved["random"])
        torch.cuda.set_rng_state_all(saved["gpu_random"])

    for _ in range(start, stop):
        x, noise = torch.randn(16, 32), torch.randn(16, 1)
        optimizer.zero_grad()
        (model(x) - x[:, :1] - noise).square().mean().backward()
        optimizer.step()
        scheduler.step()

    if stop < 200:  # The job's time is up.
        saved = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": stop}
        saved |= {"scheduler": scheduler.state_dict(), "random": torch.get_rng_state()}
        saved["gpu_random"] = torch.cuda.get_rng_state_all()  # Each GPU has its own generator.
        torch.save(saved, path)
    x = torch.randn(1000, 32, generator=torch.Generator(device).manual_seed(1))
    return (model(x) - x[:, :1]).square().mean().item(), optimizer.param_groups[0]["lr"]


runs = {"never stopped": job(200)}
job(150)
for restored in "model and optimizer", "everything":
    runs[f"restored {restored}"] = job(200, resume=restored)
folder.cleanup()
for name, (loss, rate) in runs.items():
    print(f"{name + ':':30}test loss {loss:.6f}, last learning rate {rate:.3f}")

reference, faulty, fixed = runs.values()
assert faulty[0] > 2 * reference[0], f"the partial resume did no harm: {faulty}, {reference}"
assert fixed == reference, f"the full resume ends at {fixed}, not {reference}"
