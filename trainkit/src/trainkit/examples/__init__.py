"""Trainers to run as they are, or to start from."""
