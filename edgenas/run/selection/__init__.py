"""Search initialization, trials and promotion."""
