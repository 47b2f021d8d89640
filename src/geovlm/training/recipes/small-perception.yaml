# The bundled models' last stage, on what `geovlm curate --no-reasoning` wrote and on general questions.
# Only the trigger learns, so a question that does not ask for geometry gets the backbone's own answer.
train: trigger
geometry_share: 0
fusion_rate: 3e-3
batch_size: 32
questions_per_scene: 8
epochs: 2
dtype: bfloat16
gradient_checkpointing: false
