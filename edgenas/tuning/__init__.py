"""The search loop, its objective and the ranking of trials."""
