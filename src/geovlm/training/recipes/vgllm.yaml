# VG-LLM-4B, as in its released training script.
extends: guide-5b
build:
  backbone: Qwen/Qwen2.5-VL-3B-Instruct
  encoder: facebook/VGGT-1B
  method: vgllm
seconds_per_frame: 2
fewest_frames: 4
max_tokens: 12800
weight_decay: 0.01
schedule: cosine
single_source_batches: true
