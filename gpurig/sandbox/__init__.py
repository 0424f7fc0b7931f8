"""Debian guests on this computer. `guest` is the entry point; `admin` and the modules that it imports run as root."""
