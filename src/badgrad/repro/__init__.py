"""Private. Faulty code that must run in another process: on ranks, or at old versions."""
