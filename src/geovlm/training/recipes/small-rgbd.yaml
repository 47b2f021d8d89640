# The bundled model for RGB-D captures. experiments/bundled.py makes its data and runs every stage.
build:
  backbone: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  encoder: measured
  method: guide-on-demand
  options:
    adapter_rank: 32
    projector_hidden: 160
    projector_scale: 10
    initial_alpha: 0.3
geometry_share: 1  # Without geometry it is the backbone, which nothing here changes.
train: fusion
muon_rate: 6e-3
fusion_rate: 2e-3
batch_size: 16
questions_per_scene: 16
dtype: bfloat16
gradient_checkpointing: false
