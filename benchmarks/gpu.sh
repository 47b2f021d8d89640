#!/usr/bin/env bash
# The CUDA tests, then the paper-size benchmarks at 8 and 32 frames. It downloads nothing, and needs 20 GB of disk.
set -euo pipefail
cd "$(dirname "$0")/.."
export HF_HUB_OFFLINE=1
python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("There is no CUDA device.")'
python -m pytest -q -k "not stand_in" tests/test_devices.py
python benchmarks/speed.py --json --device cuda "$@" paper gpu training
