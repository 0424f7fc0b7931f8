"""Formats the commands' results as text and JSON."""
