"""Comparing models in training: their dropouts, their running statistics and their updates."""
