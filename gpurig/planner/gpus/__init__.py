"""Chooses the GPU of a stack that asks for an amount of memory, or lists several models."""
