"""Throughput, rungs and the time budget."""
