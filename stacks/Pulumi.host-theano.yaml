# yaml-language-server: $schema=../docs/stack.schema.json
# An old Theano study on a shared server. It needs no sudo, and does not touch other users' toolkits.
# After `up`, try on the machine: run-in theano theano-report
config:
  gpurig:machine:
    cloud: host
    address: lab # an alias from your ~/.ssh/config, or USER@HOST
  gpurig:software:
    cuda:
      version: "10.2" # runs on GPUs up to the T4
      source: nvidia # with nvcc, the headers and cuBLAS, in gpurig's own folder
    cudnn: "7"
    frameworks:
      theano:
        version: "1.0.4" # on Python 2.7
        useCudnn: true # for one run without it: THEANO_FLAGS=optimizer_excluding=conv_dnn
        packages: [h5py] # from conda-forge
