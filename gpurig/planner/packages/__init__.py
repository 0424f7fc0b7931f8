"""The user's own packages: the versions that fit the machine, and what the indexes resolve them to."""
