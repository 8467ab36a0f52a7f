"""Targets, and measuring on them with ONNX Runtime and NVML."""
