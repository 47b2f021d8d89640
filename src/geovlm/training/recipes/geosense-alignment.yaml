# GeoSense's first stage (arXiv 2603.10370, sections 3.3 and 5), with the rates of its released script.
# To start from VG-LLM's projector: --set projector_from=zd11024/vgllm-qa-vggt-4b
extends: vgllm
build:
  backbone: Qwen/Qwen2.5-VL-3B-Instruct
  encoder: facebook/VGGT-1B
  method: geosense
seconds_per_frame: null
max_tokens: 20000
geometry_share: 0.5  # Or else curation would compare against an untrained model without geometry.
train_connector: true
rate: 3e-6
batch_size: 32
seed: 42
