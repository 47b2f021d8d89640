"""Making training data: rendered rooms with exact geometry, and questions about them or about real captures."""
