"""Finds all of gpurig's billed resources in a cloud account by their names and tags, whatever any state holds."""
