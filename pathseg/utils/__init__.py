"""Helpers that know nothing of slides, models or results."""
