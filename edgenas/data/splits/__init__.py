"""Which samples depend on each other, and splits that keep them together."""
