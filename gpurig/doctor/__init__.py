"""Diagnoses a failure from a log, or by inspecting a machine."""
