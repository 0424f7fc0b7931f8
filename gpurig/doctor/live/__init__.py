"""Diagnoses a running machine: bootstrap/doctor/ gathers facts there, and the checks here evaluate them."""
