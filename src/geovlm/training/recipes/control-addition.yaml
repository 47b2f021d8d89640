# GUIDE-5B's data and settings, with geometry added at the input only: the first row of its Table 5.
extends: guide-5b
build:
  backbone: Qwen/Qwen3-VL-4B-Instruct
  encoder: facebook/VGGT-1B
  method: guide
  options: {layers: 0}
