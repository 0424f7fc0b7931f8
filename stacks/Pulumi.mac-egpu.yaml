# yaml-language-server: $schema=../docs/stack.schema.json
# CUDA on an Intel MacBook with an external GTX 1070, as it stood in 2018. On Apple silicon, use mac-metal.
# The first `up` stops with a list of steps that you must do by hand; see docs/hosts.md#macs.
config:
  gpurig:machine:
    cloud: host
    address: my-macbook.local # or USER@HOST, or an alias from ~/.ssh/config
    os: macos-10.13
    gpu: GTX-1070
    allowDriverChange: true
    allowReboot: false # some Macs do not start with the eGPU attached
  gpurig:software:
    driver: "387.10.10.10.25.161" # the Web Driver for macOS 10.13.3 (17D102); the CUDA driver follows from it
    cuda: "9.0"
    cudnn: "7.0.4" # you must download this version yourself; gpurig can download "7.0.3"
    frameworks:
      tensorflow:
        version: "1.6"
        packages: [keras==2.1.4, pandas, dask]
        build:
          revision: v1.6.0-rc1
          # patches: [tensorflow-macos.patch] # the build needs a patch; put yours next to this file
      pytorch: { version: "0.3.1", build: true } # with MKL and CMake
    # environments: [mactex] # optional
