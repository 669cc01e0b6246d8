"""Predicting from tensors."""
