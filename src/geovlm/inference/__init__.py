"""Asking a model about scenes."""
