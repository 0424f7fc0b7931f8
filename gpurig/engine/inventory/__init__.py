"""All of gpurig's that bills in a cloud account, found by its names and tags, whatever any state holds."""
