"""largest_batch finds the exact size, and counts its estimates on stderr."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import badgrad


def mlp():
    """Its weights set the peak of a small batch, which therefore hardly grows."""
    return nn.Sequential(nn.Linear(64, 2048), nn.Tanh(), nn.Linear(2048, 2048))


def rows(size):
    return torch.zeros(size, 64)


def padded(multiple):
    return lambda size: rows(size + -size % multiple)


def bucketed(size):
    return rows(1 << (size - 1).bit_length())


def plain(model, x):
    return model(x).sum()


def all_pairs(model, x):
    y = model(x)
    return (y @ y.T).softmax(1).sum()


def pads_inside(model, x):
    return plain(model, F.pad(x, (0, 0, 0, -len(x) % 128)))


@pytest.mark.parametrize(
    ("make_batch", "loss_fn", "gib", "most_estimates"),
    [
        (lambda size: rows(2048 * size), plain, 0.5, 4),
        (rows, plain, 0.5, 7),
        (rows, plain, 80, 9),
        (rows, all_pairs, 8, 8),
        (padded(8), plain, 0.5, 7),
        (padded(4096), plain, 8, 5),
        (bucketed, plain, 0.5, 7),
        (rows, pads_inside, 0.5, 20),
    ],
    ids=["few", "many", "millions", "square", "by 8", "by 4096", "buckets", "hidden steps"],
)
def test_the_size_fits_and_the_next_does_not(make_batch, loss_fn, gib, most_estimates, capsys):
    def fits(size):
        return badgrad.estimate_memory(mlp, make_batch(size), loss_fn=loss_fn).fits(gib)

    size = badgrad.largest_batch(mlp, make_batch, gib, loss_fn=loss_fn)
    assert 2 <= capsys.readouterr().err.count("largest_batch: size") <= most_estimates
    with torch.device("meta"):
        assert fits(size) and not fits(size + 1)


def test_each_estimate_is_reported_before_the_next_starts(capsys):
    def loss_fn(model, x):
        seen.append((len(x), capsys.readouterr()))
        return plain(model, x)

    seen = []
    badgrad.largest_batch(mlp, rows, 1, loss_fn=loss_fn)
    printed = next(printed for size, printed in seen if size > 1)
    assert re.fullmatch(
        r"largest_batch: size 1 fits, with 0\.\d+ GiB against 0\.9\n", printed.err
    )
    assert not printed.out


def test_no_size_is_tried_far_past_the_answer():
    """A model may refuse a length beyond its table of positions."""

    def make_batch(size):
        sizes.append(size)
        return rows(size)

    sizes = []
    answer = badgrad.largest_batch(mlp, make_batch, 0.5, loss_fn=all_pairs)
    assert max(sizes) < 4 * answer


@pytest.mark.parametrize(
    ("make_batch", "gib", "error", "message"),
    [
        (rows(1), 1, TypeError, "make_batch must be a function"),
        (lambda size: rows(4), 1, ValueError, r"make_batch\(2\) is no larger"),
        (rows, 80e9, ValueError, "in GiB"),
    ],
)
def test_a_mistake_is_reported_before_any_estimate(make_batch, gib, error, message):
    with pytest.raises(error, match=message):
        badgrad.largest_batch(mlp, make_batch, gib, loss_fn=lambda *_: pytest.fail("too late"))


def test_a_batch_that_stops_growing_while_it_fits_is_an_error():
    with pytest.raises(ValueError, match="must build a batch of the size that it is given"):
        badgrad.largest_batch(mlp, lambda size: rows(min(size, 100)), 1, loss_fn=plain)
