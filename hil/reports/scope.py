"""Plots made of text, which work in any terminal and over ssh. A Braille cell is 2 by 4 dots."""

from collections.abc import Sequence

import numpy as np

from hil_safety.arrays import Array

LABEL_COLUMNS = 10
RED, GREEN, YELLOW, CYAN = 31, 32, 33, 36
_DOT_BITS = np.array([[1, 8], [2, 16], [4, 32], [64, 128]])


class Panel:
    def __init__(self, columns: int, rows: int, low: float, high: float) -> None:
        self.low, self.high = low, high if high > low else low + 1
        self._dots = np.zeros((4 * rows, 2 * max(columns - LABEL_COLUMNS, 4)), dtype=bool)
        self._colours = np.zeros((rows, self._dots.shape[1] // 2), dtype=int)

    def level(self, value: float, colour: int) -> None:
        """A dotted line across."""
        row = self._rows(np.array([value]))[0]
        self._dots[row, ::4] = True
        self._colours[row // 4] = colour

    def trace(self, values: Array, span: int, colour: int) -> None:
        """From the left, on an axis of `span` values. No peak is lost between the columns."""
        height, width = self._dots.shape
        places = np.flatnonzero(np.isfinite(values))
        if not len(places):
            return
        x = places * (width - 1) / max(span - 1, 1)
        between = np.arange(np.ceil(x[0]), x[-1])
        columns = np.rint(np.r_[x, between]).astype(int)
        rows = self._rows(np.r_[values[places], np.interp(between, x, values[places])])
        top, bottom = np.full(width, height), np.full(width, -1)
        np.minimum.at(top, columns, rows)
        np.maximum.at(bottom, columns, rows)
        joined = (bottom[1:] >= 0) & (bottom[:-1] >= 0)  # each column reaches to the one before
        top[1:], bottom[1:] = (
            np.where(joined, np.minimum(top[1:], bottom[:-1] + 1), top[1:]),
            np.where(joined, np.maximum(bottom[1:], top[:-1] - 1), bottom[1:]),
        )
        dots = (np.arange(height)[:, None] >= top) & (np.arange(height)[:, None] <= bottom)
        self._dots |= dots
        self._colours[dots.reshape(-1, 4, width // 2, 2).any(axis=(1, 3))] = colour

    def lines(self, ends: Sequence[float], coloured: bool, braille: bool) -> list[str]:
        """`ends` are the labels of the bottom and the top."""
        cells = self._dots.reshape(len(self._colours), 4, -1, 2)
        codes = np.einsum("rycx,yx->rc", cells, _DOT_BITS).tolist()
        labels = {len(codes) - 1: f"{ends[0]:.4g}", 0: f"{ends[1]:.4g}"}
        lines = []
        for row, (marks, colours) in enumerate(zip(codes, self._colours.tolist(), strict=True)):
            text, current = f"{labels.get(row, ''):>{LABEL_COLUMNS - 1}}|", 0
            for code, colour in zip(marks, colours, strict=True):
                if coloured and code and colour != current:
                    text, current = text + f"\x1b[{colour}m", colour
                plain = "*" if code.bit_count() > 1 else "."
                text += " " if not code else chr(0x2800 + code) if braille else plain
            lines.append(text.rstrip() + ("\x1b[0m" if current else ""))
        return lines

    def _rows(self, values: Array) -> np.ndarray:
        share = np.clip((self.high - values) / (self.high - self.low), 0, 1)
        return np.asarray(np.rint(share * (len(self._dots) - 1)).astype(int))
