import pytest
from toybook import ToyBook


@pytest.fixture
def toy(tmp_path):
    # Paths are text to every tool, whatever characters they hold.
    return ToyBook(tmp_path / "a {toy} book")
