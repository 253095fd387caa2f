import math

import pytest
import torch

from badgrad.reader.expect import BugNotReproduced, must_raise, must_reproduce, relative_error


def test_must_raise_accepts_only_the_expected_error(capsys):
    with must_raise(ValueError, match="right"):
        raise ValueError("the right one\nand detail")
    assert capsys.readouterr().out == "ValueError: the right one\n"
    with pytest.raises(BugNotReproduced), must_raise(ValueError, match="right"):
        pass
    with pytest.raises(AssertionError, match="another"), must_raise(ValueError, match="right"):
        raise ValueError("another")
    with pytest.raises(KeyError), must_raise(ValueError, match="right"):
        raise KeyError("right")


def test_must_reproduce():
    must_reproduce(True, "it shows")
    with pytest.raises(BugNotReproduced, match="expected that it shows"):
        must_reproduce(False, "it shows")


def test_relative_error_never_hides_a_nan_or_a_shape():
    exact = torch.tensor([3.0, 4.0])
    assert relative_error(torch.tensor([3.0, 5.0]), exact) == pytest.approx(0.2)
    assert relative_error(torch.zeros(2), torch.zeros(2)) == 0
    assert relative_error(exact, torch.zeros(2)) == math.inf
    assert relative_error(torch.tensor([math.nan, 4.0]), exact) == math.inf
    with pytest.raises(ValueError, match="shapes differ"):
        relative_error(exact[:1], exact)
