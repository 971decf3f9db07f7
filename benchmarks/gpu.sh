#!/bin/sh
# Checks that CUDA agrees with the CPU, and learns and resumes in mixed precision; then times it.
# It makes its own data. Offline, set PGMA_WEIGHTS to a folder with the backbones' weights.
set -e
cd "$(dirname "$0")/.."
python -c 'import torch; print(torch.cuda.get_device_name())'
python -m pytest -k cuda
python benchmarks/speed.py pgma-rn50 base --device cuda --repeats 30 --photos 1024 \
  --cases query episode map batch training
