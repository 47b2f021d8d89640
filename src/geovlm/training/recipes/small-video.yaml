# The bundled model for plain video and photos: the aligned small-rgbd, briefly tuned on estimated depth.
# At that recipe's rates and length, it unlearns reading depth and answers with the usual distance.
extends: small-rgbd
encoder: dinov2-depth
muon_rate: 1.5e-3
fusion_rate: 2e-4
gate_rate: 1e-3
fewest_steps: 0
