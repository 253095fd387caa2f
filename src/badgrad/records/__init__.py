"""Stored results: their format and place, the code and the hardware behind them."""
