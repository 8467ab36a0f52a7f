"""Final training, validation and export."""
