"""Readers for each kind of data, and splits that do not leak."""
