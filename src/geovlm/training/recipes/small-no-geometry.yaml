# The control for the bundled models: the same adapters, frames, data and steps, with no encoder.
extends: small-rgbd
build:
  backbone: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  method: none
  options: {adapter_rank: 32}
