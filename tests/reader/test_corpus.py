"""The training text is fixed, and a model cannot learn its held-out part by heart."""

import hashlib

from badgrad.reader.language_model import batches, text
from badgrad.records.reach import Reach

# If you change the text, run every chapter that trains on it, and read its prose again.
SHA256 = "b4eb4a5d30a94eb54306816dc41cb75be7447a67a878bfc4ace43a213860f961"


def test_the_text_is_the_same_everywhere():
    assert hashlib.sha256(bytes(text().tolist())).hexdigest() == SHA256


def test_held_out_windows_are_new_to_the_model():
    whole = bytes(text().tolist())
    windows = [bytes(row) for row in batches(1, "cpu", size=200, held_out=True)[0].tolist()]
    repeated = [window for window in windows if whole.count(window) > 1]
    assert len(repeated) < 0.05 * len(windows)


def test_the_words_are_in_the_fingerprint_of_a_page_that_trains():
    reach = Reach(["from badgrad.reader.language_model import batches", "batches(1, 'cpu')"])
    assert set(reach.parts["badgrad.reader.corpus"]) <= reach.counted
