# yaml-language-server: $schema=../docs/stack.schema.json
# A vLLM server with OpenAI's API on one L4. After `up`, reach it with: gpurig tunnel gcp-l4-vllm llm
# Then ask it something with the example: python3 client.py "What is LoRA?"
# It needs a global GPU quota of 1, and in the region 1 L4 and 160 GB of SSD.
# Name your project first: add `gcp:project: my-project` as a line of the config below.
config:
  gpurig:machine:
    cloud: gcp
    gpu: L4
    memory: 32GB
    zones: [us-east4-c, us-east4-a] # a zone can run out of GPUs even if you have quota, so list a second
  gpurig:disks:
    boot: 60GB
    data: 100GB # mounted at /data, with the model caches; outlives the VM
  gpurig:limits:
    idleStop: 60m # powers off after an hour without requests; `gpurig start` starts it again
  gpurig:software:
    environments:
      vllm: {packages: ["vllm>=0.36"]} # vLLM chooses PyTorch, the driver and CUDA
  gpurig:services:
    llm:
      # The model's full context would not fit in the L4's memory.
      run: [vllm, serve, Qwen/Qwen3-4B-Instruct-2507, --host=127.0.0.1, --port=8000, --max-model-len=16384]
      port: 8000
      health: /health
      environment: vllm
      env: {VLLM_USE_FLASHINFER_SAMPLER: 0} # it would be compiled at the first start, and needs cuRAND's headers
  # For a gated model: pulumi config set --secret --path gpurig:secrets.HF_TOKEN
