"""Copies folders to and from a machine. gpurig chooses the files, and rsync only transfers them."""
