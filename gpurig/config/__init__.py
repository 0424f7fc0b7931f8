"""Reads a stack file, or the config that Pulumi passes, into a Spec."""
