"""Images, from files and from arrays."""
