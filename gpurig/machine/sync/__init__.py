"""Copying folders to and from a machine. gpurig chooses the files, and rsync only carries them."""
