import pytest
import torch
from torch import nn

from badgrad.chapters.accumulation_mean_of_means.loops import (
    flat_gradient,
    loss_of,
    mean_of_means,
    token_mean,
)


@pytest.mark.parametrize("lengths", [(1, 6, 3), (0, 6, 2)])
def test_only_the_token_mean_matches_the_whole_batch(lengths):
    model = nn.Embedding(5, 7, dtype=torch.float64)
    inputs, labels = torch.randint(5, (3, 6)), torch.randint(7, (3, 6))
    labels[torch.arange(6) >= torch.tensor(lengths)[:, None]] = -100
    exact_loss = loss_of(model, (inputs, labels), "mean")
    exact = torch.autograd.grad(exact_loss, model.weight)[0].ravel()
    microbatches = list(zip(inputs.split(1), labels.split(1), strict=True))

    torch.testing.assert_close(token_mean(model, microbatches), exact_loss)
    torch.testing.assert_close(flat_gradient(model), exact)
    model.zero_grad()
    mean_of_means(model, microbatches)
    assert (flat_gradient(model) - exact).norm() > 0.1 * exact.norm()
