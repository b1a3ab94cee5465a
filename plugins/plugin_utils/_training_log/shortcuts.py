"""Picks the few lines of a stretch that leave Steps where all of its lines would."""

from __future__ import annotations

from ...module_utils._training_log.bars import Purpose
from ...module_utils._training_log.steps import Source, Steps
from .shapes import Kind, Style
from .stretch import Counters, Stretch

_IN_WORDS = (Kind.WORDS, Kind.WORDS_IN_EPOCH)
_IN_EPOCH = (Kind.WORDS_IN_EPOCH, Kind.BAR_IN_EPOCH)


class StepsWithShortcuts(Steps):
    """Each method gives the indexes of the lines to read, or None if it cannot vouch for any few.

    The lines left out would have changed `loss`, `progress` and `advances`, and nothing else.
    """

    def lines_that_matter(self, stretch: Stretch) -> list[int] | None:
        if not stretch.styles and not stretch.losses:
            return []
        if self._source is Source.GUESS:
            return None
        if Kind.TRAINERS_LOSS in stretch.losses and not self._ignores_trainers_loss(stretch):
            return None
        if not stretch.styles:
            return []

        sources = {_source_of(style) for style in stretch.styles}
        if len(sources) < len(stretch.styles) or not self._is_settled():
            return None
        if Source.WORDS in sources and self._main_bar.awaits_confirmation:
            return None
        is_alone = sources == {self._source}
        indexes = set()
        for style in stretch.styles:
            of_style = self._of_style(stretch, style, is_alone)
            if of_style is None:
                return None
            indexes.update(of_style)
        return sorted(indexes)

    def _is_settled(self) -> bool:
        """Whether the step is the last that its source showed."""
        return self._source is not None and self._last_shown.get(self._source) == self.step

    def _ignores_trainers_loss(self, stretch: Stretch) -> bool:
        if self._main_bar.inner_is_under_way:
            return False
        kinds = {style.kind for style in stretch.styles}
        if self._main_bar.step is None:
            return Kind.BAR not in kinds
        return self._main_bar_is_shown() and kinds <= {Kind.BAR, *_IN_WORDS}

    def _main_bar_is_shown(self) -> bool:
        main_bar = self._main_bar
        return main_bar.is_confirmed and main_bar.step == self._last_shown.get(Source.BAR)

    def _of_style(self, stretch: Stretch, style: Style, is_alone: bool) -> list[int] | None:
        """`is_alone`: the style gave the present step, and no other competes with it."""
        if is_alone and style.kind is Kind.WORDS:
            index, step = stretch.last_counter(style)
            return [index] if step else None  # a step of 0 may be passed over
        if not is_alone and max(self._last_shown.values()) != self.step:
            return None
        if any(shape.counts == style and not shape.places for shape in stretch.distinct):
            return None
        counters = Counters(stretch, style)
        if style.kind is Kind.BAR:
            return self._of_plain_bar(counters, style, stretch)
        if style.kind in _IN_EPOCH:
            return _of_one_epoch(counters) if is_alone else None
        return self._of_rising_steps(counters, style, is_alone)

    def _of_rising_steps(
        self, counters: Counters, style: Style, is_alone: bool
    ) -> list[int] | None:
        """Where words and a bar compete, the first to show the highest step is its source."""
        if counters.lowest == 0 or 0 in counters.distinct("done"):
            return None
        if is_alone:
            return [counters.last_with(counters.last)]
        if counters.first < self._last_shown.get(_source_of(style), 0) or not counters.never_fall:
            return None
        return [counters.first_with(counters.highest)]

    def _of_plain_bar(self, counters: Counters, style: Style, stretch: Stretch) -> list[int] | None:
        main_bar = self._main_bar
        totals = counters.distinct("total")
        if len(totals) > 1 or not self._main_bar_is_shown():
            return None
        total = min(totals, default=None)
        if total != main_bar.total:  # an evaluation, of which only the last drawing is kept
            if Purpose.TRAINING in style.variant or Kind.TRAINERS_LOSS in stretch.losses:
                return None
            return [counters.last_with(counters.last)]

        # Between its start and its end, the main bar follows the fastest rank.
        if not main_bar.is_under_way or counters.lowest == 0:
            return None
        if total is not None and counters.highest >= total:
            return None
        return [counters.first_with(counters.highest), counters.last_with(counters.highest)]


def _of_one_epoch(counters: Counters) -> list[int] | None:
    """Epochs learns from an epoch's first counter and from its extremes, and keeps the last."""
    totals = counters.distinct("total")
    if len(totals) > 1 or len(counters.distinct("epoch")) > 1:
        return None
    if len(counters.distinct("epochs")) > 1:
        return None
    if counters.lowest == 0 or (totals and counters.highest > min(totals)):
        return None
    firsts = map(counters.first_with, (counters.first, counters.lowest, counters.highest))
    return [*firsts, counters.last_with(counters.last)]


def _source_of(style: Style) -> Source:
    return Source.WORDS if style.kind in _IN_WORDS else Source.BAR
