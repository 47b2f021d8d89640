"""A backbone, an encoder and a fusion put together: configuration, inputs and checkpoints."""
