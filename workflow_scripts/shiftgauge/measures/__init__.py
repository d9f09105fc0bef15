"""Measures of a checkpoint. Each file in `families/` is one family."""
