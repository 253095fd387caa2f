"""What the book knows, read without torch: its chapters, its errors, `explain` and `repro`."""
