"""Training, and the curation of data that teaches a model when to ask for geometry."""
