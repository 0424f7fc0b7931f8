"""Runs the Pulumi program through the Automation API, and does the surrounding work that Pulumi cannot."""
