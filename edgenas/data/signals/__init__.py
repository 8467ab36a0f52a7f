"""Audio and sensor recordings."""
