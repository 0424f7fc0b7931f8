"""Work on a deployed machine over ssh: jobs, sync, tunnels, upgrades, usage and the ssh config."""
