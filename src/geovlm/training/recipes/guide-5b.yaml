# GUIDE-5B (arXiv 2604.05695, sections 4.1 and 4.2). Run it from the folder that holds data/.
build:
  backbone: Qwen/Qwen3-VL-4B-Instruct
  encoder: facebook/VGGT-1B
  method: guide
data:
  - {file: data/train/spar_234k.json, root: data/media}
  - {file: data/train/llava_hound_64k.json, root: data/media}
frames: 8

train: full
rate: 1e-5
fusion_rate: 1e-5
gate_rate: 1e-5  # The paper gives one rate. At it, a layer gate opens to about 0.02 in this run.
schedule: linear
warmup: 0.03
batch_size: 64
epochs: 1
fewest_steps: 0

dtype: bfloat16
strategy: fsdp
