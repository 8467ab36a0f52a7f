"""Latency as a sum of operation counts, each multiplied by its unit cost on the device."""
