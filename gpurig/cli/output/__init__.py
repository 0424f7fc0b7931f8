"""Turns what the commands find into lines and JSON."""
