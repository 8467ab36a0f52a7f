"""The run directory: its configuration, journal, checkpoints and migrations."""
