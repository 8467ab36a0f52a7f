"""Starts a run from the network and weights of an earlier one."""
