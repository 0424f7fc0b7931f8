name: azure-gpu
description: A GPU machine on Azure, from Azure's own provider and GpuHost. It has not run on Azure.
runtime:
  name: python
  options:
    virtualenv: .venv
config:
  sshFrom:
    type: string
    description: The address range that may connect over SSH, such as 203.0.113.7/32
  location:
    default: eastus
