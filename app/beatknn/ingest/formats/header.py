"""Whether a row holds the columns' names, judged against the rows below it."""

from collections.abc import Sequence
from itertools import pairwise

from beatknn.ingest.labels import TARGET_NAME
from beatknn.ingest.numbers import MISSING_MARKERS, MISSING_NUMBERS, looks_numeric

_MOST_COLUMNS = 60


class Body:
    """A sample of data rows."""

    def __init__(self, rows: Sequence[Sequence[str]], width: int, markers: Sequence[str]) -> None:
        self._missing = {*MISSING_MARKERS, *MISSING_NUMBERS, *markers}
        half = _MOST_COLUMNS // 2
        positions = sorted({*range(min(half, width)), *range(max(0, width - half), width)})
        self._columns = {
            at: [row[at] for row in rows if at < len(row) and row[at] not in self._missing] for at in positions
        }
        self._numeric = {
            at for at, cells in self._columns.items() if sum(map(looks_numeric, cells[-30:])) > 0.6 * len(cells[-30:])
        }

    def _cells(self, row: Sequence[str]) -> dict[int, str]:
        return {at: row[at] for at in self._columns if at < len(row) and row[at] not in self._missing}

    def has_words_over_numbers(self, row: Sequence[str]) -> bool:
        over = [looks_numeric(cell) for at, cell in self._cells(row).items() if at in self._numeric]
        return over.count(False) > over.count(True)

    def is_header(self, row: Sequence[str]) -> bool:
        cells = self._cells(row)
        if not any(self._columns.values()):
            return not any(map(looks_numeric, cells.values()))
        if self.has_words_over_numbers(row):
            return True
        numbers = [cell for at, cell in cells.items() if at in self._numeric and looks_numeric(cell)]
        words = [cell for at, cell in cells.items() if at in self._numeric and not looks_numeric(cell)]
        texts = {at: cell for at, cell in cells.items() if at not in self._numeric and self._columns[at]}
        recurring = sum(cell in self._columns[at] for at, cell in texts.items())
        if not numbers:
            return recurring <= len(texts) / 4 and len(set(texts.values())) > len(texts) / 2
        if self._is_counting(row):
            return True
        if recurring:
            return False
        # Names can be numbers: years, wavelengths. Then some other cell has to be out of place.
        if any(TARGET_NAME.fullmatch(cell) or cell == "row_id" for cell in [*words, *texts.values()]):
            return True
        categories = [at for at in texts if len(set(self._columns[at])) <= len(self._columns[at]) / 4]
        novel = not any(cell in self._columns[at] for at, cell in cells.items())
        return bool(words or categories) and novel and (_is_series(numbers) or len(words) >= len(numbers))

    def _is_counting(self, row: Sequence[str]) -> bool:
        """pandas names unnamed columns 0, 1, 2, …, after an empty cell if it writes its index."""
        cells = list(row[1:] if row[0] == "" else row)
        if cells and not looks_numeric(cells[-1]):
            cells.pop()
        if len(cells) < 2 or cells != [str(number) for number in range(len(cells))]:
            return False
        strangers = sum(cell not in self._columns[at] for at, cell in self._cells(row).items())
        return len(row) > 5 or (len(row) > 2 and strangers >= 2)


def _is_series(numbers: list[str]) -> bool:
    """Whether they rise or fall throughout, by too many or too even steps for chance."""
    try:
        steps = [b - a for a, b in pairwise(float(cell.replace(",", ".")) for cell in numbers)]
    except ValueError:
        return False
    monotone = all(step > 0 for step in steps) or all(step < 0 for step in steps)
    return bool(steps) and monotone and (len(steps) > 6 or steps == [1] or steps[1:2] == steps[:1])
