"""The fixed kernels and modules that the chapters teach. Import them from `badgrad`."""
