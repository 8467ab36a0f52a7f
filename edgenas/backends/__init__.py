"""The runtimes that a network is exported to. The target selects one."""
