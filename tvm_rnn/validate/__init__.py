"""Check a model on a board against a reference runtime."""
