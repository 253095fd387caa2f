"""Instruments with no opinion, and the private APIs of torch and Triton that they need."""
