# The bundled model for RGB-D captures. experiments/bundled.py makes its data and runs every stage.
build:
  backbone: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  encoder: measured
  method: guide-on-demand
  options:
    tokens_per_frame: 25
    plain_tokens_per_frame: 64
    adapter_rank: 32
    projector_hidden: 160
    projector_scale: 20
    initial_alpha: 0.3
geometry_share: 1  # Without geometry it is the backbone, which nothing here changes.
train: fusion
muon_rate: 6e-3
fusion_rate: 2e-3
batch_size: 12
questions_per_scene: 12
dtype: bfloat16
gradient_checkpointing: false
