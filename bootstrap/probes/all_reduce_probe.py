"""all_reduce_probe.py nccl|gloo, under torchrun. Each process adds its rank plus one, and checks the sum."""

import json
import os
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

backend, local = sys.argv[1], int(os.environ["LOCAL_RANK"])
on_gpu = backend == "nccl"
if on_gpu:
    if torch.cuda.device_count() <= local:
        sys.exit(f"PyTorch sees {torch.cuda.device_count()} GPUs, not {os.environ['LOCAL_WORLD_SIZE']}")
    torch.cuda.set_device(local)
dist.init_process_group(backend, timeout=timedelta(seconds=180))
rank, size = dist.get_rank(), dist.get_world_size()
device = torch.device("cuda", local) if on_gpu else torch.device("cpu")
count, known = (256 if on_gpu else 8) * 2**20 // 4, size * (size + 1) // 2

# The first round also makes the connections.
times = []
for _ in range(4):
    values = torch.full((count,), rank + 1, dtype=torch.float32, device=device)
    dist.barrier()
    began = time.perf_counter()
    dist.all_reduce(values)
    # Reading a value waits for the GPU.
    values[-1].item()
    times.append(time.perf_counter() - began)
    lowest, highest = values.min().item(), values.max().item()
    if lowest != known or highest != known:
        sys.exit(f"the all-reduce gave values from {lowest} to {highest} on process {rank}, not {known}")

# NCCL's "bus bandwidth": what each link carries in a ring.
rate = count * 4 * 2 * (size - 1) / size / min(times[1:])
found = {"sum": lowest, "device": values.device.type, "rate": rate, "version": torch.__version__}
os.write(1, f"\nreduced|{json.dumps(found)}\n".encode())
dist.destroy_process_group()
