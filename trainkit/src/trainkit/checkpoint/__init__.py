"""Checkpoints in memory, on disk and in S3, from which all ranks resume at the same step."""

from trainkit.checkpoint._checkpointer import Checkpointer
from trainkit.checkpoint._records import AnotherRankFailed, CheckpointError, NonFiniteError

__all__ = ["AnotherRankFailed", "CheckpointError", "Checkpointer", "NonFiniteError"]
