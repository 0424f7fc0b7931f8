"""Checks whether a GPU, a system, a driver, CUDA, cuDNN and frameworks fit together, and suggests a set that does."""
