"""Tests that share one lab. Each sets up what it needs, and puts back what it breaks."""
