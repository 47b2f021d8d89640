# GUIDE-5B's data with LoRA, meant for one 24 GB card. It is in neither paper.
extends: guide-5b
train: lora
rate: 2e-4
fusion_rate: 1e-4
gate_rate: 1e-3
batch_size: 16
strategy: ddp
tokens_per_pass: 2048
