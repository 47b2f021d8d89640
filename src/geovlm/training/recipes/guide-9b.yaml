# GUIDE-9B: the larger backbone, 32 frames, and VLM-3R's questions as well.
extends: guide-5b
build:
  backbone: Qwen/Qwen3-VL-8B-Instruct
  encoder: facebook/VGGT-1B
  method: guide
data:
  - {file: data/train/spar_234k.json, root: data/media}
  - {file: data/train/llava_hound_64k.json, root: data/media}
  - {file: data/vlm3r/vsibench_train/merged_qa_scannet_train.json, root: data/media}
  - {file: data/vlm3r/vsibench_train/merged_qa_scannetpp_train.json, root: data/media}
  - {file: data/vlm3r/vsibench_train/merged_qa_route_plan_train.json, root: data/media}
frames: 32
