"""Reading replies and scoring them. Nothing here imports torch."""
