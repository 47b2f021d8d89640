# The bundled model for plain video and photos.
extends: small-rgbd
build:
  backbone: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  encoder: facebook/dinov2-small
  method: guide-on-demand
  options:
    tokens_per_frame: 25
    plain_tokens_per_frame: 64
    adapter_rank: 32
    projector_hidden: 96
    projector_scale: 20
    initial_alpha: 0.3
seed: 1
