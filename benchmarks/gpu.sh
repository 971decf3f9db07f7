#!/bin/sh
# Check that CUDA agrees with the CPU and learns in mixed precision, then time it. Runs offline.
set -e
cd "$(dirname "$0")/.."
python -c 'import torch; print(torch.cuda.get_device_name())'
python -m pytest -k cuda
for compiled in "" --compile; do
  python benchmarks/speed.py pgma-rn50 --device cuda --repeats 200 --photos 4000 $compiled \
    --cases query episode 5-shots map training
done
