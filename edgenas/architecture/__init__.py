"""Architectures, their lowering to primitives, their costs and the search spaces. No torch."""
