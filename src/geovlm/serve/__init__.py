"""An OpenAI-compatible API, and a page to try a room in."""
