"""Seeded faults on the real engine and real guests. See docs/development.md."""
