"""`badgrad.check`: run code under changes that must not matter, and compare."""
