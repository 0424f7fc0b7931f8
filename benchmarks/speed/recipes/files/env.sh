# shellcheck shell=sh
export CUDA_HOME=/opt/rig/cuda CUDNN_HOME=/opt/rig/cudnn/nvidia/cudnn
export NVCC_PREPEND_FLAGS="-ccbin=$CUDA_HOME/bin/x86_64-conda-linux-gnu-c++"
export PATH="$CUDA_HOME/bin:$PATH" CPATH="$CUDNN_HOME/include" LIBRARY_PATH="$CUDNN_HOME/lib"
export LD_LIBRARY_PATH="$CUDNN_HOME/lib:$CUDA_HOME/targets/x86_64-linux/lib"
