# GUIDE-9B for grounding, captioning and detection (section 4.3), on VG-LLM's annotation files.
extends: guide-9b
data:
  - {file: data/train/scanrefer_train_32frames.json, root: data/media}
  - {file: data/train/scan2cap_train_32frames.json, root: data/media}
  - {file: data/train/scannet_det_train_4frames.json, root: data/media}
