"""Turns an epoch and a place in it into a step of the whole run."""

from __future__ import annotations

from .counters import Counter, Epoch, Scope


class Epochs:
    def __init__(self) -> None:
        self.count_from_zero = False
        self._restarts_each_epoch: bool | None = None  # None until the log has shown it
        self._last: Counter | None = None

    def step_of(self, counter: Counter) -> int:
        epoch = counter.epoch
        if epoch is None or counter.total is None or counter.value > counter.total:
            return counter.value
        if epoch.number == 0 or epoch.counts_from_zero:
            self.count_from_zero = True
        self._learn(counter, epoch, counter.total)
        self._last = counter
        if not self._is_within_epoch(counter):
            return counter.value
        finished_epochs = epoch.number if self.count_from_zero else epoch.number - 1
        return finished_epochs * counter.total + counter.value

    def _is_within_epoch(self, counter: Counter) -> bool:
        if counter.scope is Scope.EPOCH:
            return True
        if self._restarts_each_epoch is None:
            return counter.scope is Scope.LIKELY_EPOCH
        return self._restarts_each_epoch

    def _learn(self, counter: Counter, epoch: Epoch, total: int) -> None:
        """In "epoch 2 step 150/600", 600 may be the length of the epoch or of the run."""
        if self._restarts_each_epoch:
            return
        last = self._last
        if last and last.epoch and epoch.number > last.epoch.number:
            went_on = 0 < last.value <= counter.value and last.value < total
            self._restarts_each_epoch = not went_on
        elif epoch.total and total and self._restarts_each_epoch is None:
            epochs_if_of_the_run = counter.value / total * epoch.total
            if abs(epochs_if_of_the_run - epoch.number) > 1:
                self._restarts_each_epoch = True
