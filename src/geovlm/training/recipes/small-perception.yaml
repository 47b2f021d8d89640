# The bundled models' last stage, on what `geovlm curate --no-reasoning` wrote and on general questions.
# Only the trigger learns, so a question that does not ask for geometry gets the backbone's own answer.
train: trigger
geometry_share: 0
fusion_rate: 2e-2
batch_size: 16
questions_per_scene: 16
dtype: bfloat16
gradient_checkpointing: false
