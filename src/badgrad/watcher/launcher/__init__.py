"""The process of `badgrad watch` itself, which starts the command. It needs no torch."""
