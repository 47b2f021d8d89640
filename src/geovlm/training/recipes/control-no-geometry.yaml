# GUIDE-5B's data and settings with no geometry, which shows what the data alone teaches.
extends: guide-5b
build:
  backbone: Qwen/Qwen3-VL-4B-Instruct
  method: none
