"""DynamicNet and its training."""
