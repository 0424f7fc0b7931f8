"""Reaches a machine through the OpenSSH client, for what the command provider cannot do: ssh_config and jump hosts."""
