"""Private. The fixed kernels and modules; import them from `badgrad`."""
