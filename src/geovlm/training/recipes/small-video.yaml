# The bundled model for plain video and photos. It starts from small-rgbd's first stage, whose features it shares.
extends: small-rgbd
encoder: dinov2-depth
seed: 1
