"""Reads labelled data for a model that exists: nothing is inferred, fitted or split."""
