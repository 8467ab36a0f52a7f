"""Directories of data files, and what their paths say."""
