"""Moves weights between built algorithms, checkpoints, weights files and ONNX."""
