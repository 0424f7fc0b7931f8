"""Installs the Pulumi CLI."""

from gpurig.pulumi_cli import main

main()
