"""Scores a model on labelled data, without torch."""
