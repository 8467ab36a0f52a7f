"""Synthetic outliers, made from the training rows, for the tasks that detect anomalies and unknown inputs."""
