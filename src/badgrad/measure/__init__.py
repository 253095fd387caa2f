"""Private. Instruments with no opinion: they count, trace and time whatever they are given."""
