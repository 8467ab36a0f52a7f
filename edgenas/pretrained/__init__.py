"""Pretrained image networks, expressed in our own blocks."""
