"""The public functions. The command line calls the same ones."""
