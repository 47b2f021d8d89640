# GeoSense's second stage, on what `geovlm curate` wrote with the aligned model.
extends: geosense-alignment
model: runs/geosense-alignment
data:  # The paper's Table 1.
  - {file: data/curated/vsi_590k.jsonl, rows: 55000}
  - {file: data/curated/sophiavl_r1.jsonl, rows: 23000}
  - {file: data/curated/mantis_lrv_multi.jsonl, rows: 13000}
  - {file: data/curated/mantis_nlvr2.jsonl, rows: 16000}
  - {file: data/curated/llava_hound_64k.jsonl, rows: 10000}
geometry_share: 0
train_connector: false  # As in the released script.
batch_size: 96
