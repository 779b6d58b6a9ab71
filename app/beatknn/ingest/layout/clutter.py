"""Rows that are no data: comments, repeated headers, titles between blocks, and footers."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from beatknn.ingest.cells.numbers import MISSING_MARKERS, MISSING_NUMBERS, looks_numeric
from beatknn.ingest.layout.records import Records, commonest
from beatknn.ingest.raw import as_mask
from beatknn.ingest.wording import listed, quoted
from beatknn.problem import Bools

# Not a spreadsheet's error value, such as #N/A.
COMMENT = r"%|//|#(?:$|[^NDVR]|N(?:$|[^/AU])|D(?:$|[^I])|V(?:$|[^A])|R(?:$|[^E]))"
_RULE = re.compile(r"[-=:+ ]*")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|totale?):?", re.IGNORECASE)
_STATISTIC = re.compile(
    r"((overall |column )?(average|avg|mean)( ?(±|\+/-|\() ?\w+\)?)?|median|mittelwert|moyenne|variance|minimum|maximum"
    r"|(std?|standard)[ ._]*(dev|deviation|err|error)|std|stabw|skew(ness)?|kurtosis)\.?:?",
    re.IGNORECASE,
)
# These are also names and codes: Max, or SD for South Dakota.
_SHORT_STATISTIC = re.compile(
    r"(s\.?d|s\.?e\.?m?|n|count|min|max|var|cv|range|mode|iqr|rsd|(95% ?)?ci|q[13]|[257][05]%)\.?:?", re.IGNORECASE
)
_GAPS = {*MISSING_MARKERS, *MISSING_NUMBERS}
_MOST_FOOTERS = 20
_MOST_BLOCKS = 1000


def comment_rows(records: Records) -> Bools:
    """Rows that start with a comment sign, except data that happen to, such as colours, ranks and tags."""
    marked = records.starting_with(COMMENT)
    if marked.all():
        return ~marked
    length, first_unmarked = commonest(records.lengths[~marked]), np.argmin(marked)
    like_data = marked & (records.lengths == length) & (records.filled > 1)
    like_data[:first_unmarked] &= (
        like_data[first_unmarked:].any() & ~records.starting_with(r"[#%/]+(?: |$)")[:first_unmarked]
    )
    return np.asarray(marked & ~like_data)


def skip_repeated_headers(records: Records, keep: Bools, header: Sequence[int]) -> Bools:
    """Clears `keep` for a rule drawn under the header, and for the header's repeats, which it returns."""
    below = header[-1] + 1
    if below < len(records):
        rule = "".join(records.row(below))
        keep[below] &= not (_RULE.fullmatch(rule) and len(rule) >= 3 * records.filled[below])
    repeats = np.zeros(len(records), np.bool_)
    names = records.row(header[0])
    if all(looks_numeric(name) for name in names if name):
        return repeats
    alike = keep & as_mask(pc.equal(records.cells_at(0), names[0])) & (records.filled == records.filled[header[0]])
    for start in np.flatnonzero(alike)[:_MOST_BLOCKS]:
        for at, original in zip(range(start, len(records)), header, strict=False):
            if records.row(at) != records.row(original):
                break
            repeats[at] = True
    keep &= ~repeats
    return repeats


def skip_block_titles(records: Records, keep: Bools, repeated_headers: Bools, width: int) -> None:
    """Clears `keep` for a lone text between blocks of rows. A row that was merely cut short stays, to be refused."""
    lone = np.flatnonzero(keep & (records.filled == 1) & (records.reach == 1))
    full = np.flatnonzero(keep & (records.filled > 1))
    if not 0 < len(lone) <= min(_MOST_BLOCKS, len(full)):
        return
    first_cells = records.cells_at(0)
    numbered = looks_numeric(first_cells[full[len(full) // 2]].as_py())
    is_value = as_mask(pc.is_in(first_cells.take(lone), first_cells.take(full).combine_chunks()))
    for at in lone[~is_value][::-1]:
        if at + 1 == len(records):
            continue
        set_apart = at > 0 and records.lines[at] > records.lines[at - 1] + 1
        if repeated_headers[at + 1]:
            keep[at], repeated_headers[at] = False, True
        elif (numbered or (set_apart and width > 2)) and _is_prose(text := first_cells[at].as_py()):
            # Under a title such as Mean, the rows are no data either.
            keep[at] = _STATISTIC.fullmatch(text) is not None


def skip_footer(records: Records, keep: Bools, width: int) -> None:
    """Clears `keep` for the remarks and the summary rows, such as Total, Mean and SD, under the table."""
    rows = np.flatnonzero(keep)
    if len(rows) < 3:
        return
    tail = rows[-_MOST_FOOTERS:]
    numbered = looks_numeric(records.row(rows[len(rows) // 2], 1)[0])
    labels: dict[int, str] = {}
    for index in range(len(tail) - 1, 0, -1):
        at = tail[index]
        cells = [cell for cell in records.row(at) if cell]
        after_blank_line = records.lines[at] - records.lines[tail[0]] > index
        if label := _summary_label(records, at, keep):
            labels[at] = label
        elif len(cells) <= max(1, width // 3) and width > 2 and _is_prose(cells[0]) and (numbered or after_blank_line):
            keep[at] = False
        else:
            break
    short = [at for at, label in labels.items() if _SHORT_STATISTIC.fullmatch(label)]
    certain = numbered or any(map(_STATISTIC.fullmatch, labels.values())) or len(short) > 2
    keep[[at for at in labels if certain or at not in short]] = False


def note_summaries_left(records: Records, keep: Bools, line_word: str) -> list[str]:
    """A note on rows inside the table that are labelled as summaries are. They stay, as they may be data."""
    labelled = keep & records.starting_with(r"(?i:(?:grand |sub)?total|mean|median|std\.? ?dev\.?|stdev):?$")
    if not 0 < labelled.sum() < 0.2 * keep.sum():
        return []
    label = records.row(int(labelled.argmax()), 1)[0]
    return [
        f"Kept rows that are labelled {quoted(label)} or the like, on {line_word} {listed(records.lines[labelled])}. "
        "If they summarise other rows, remove them."
    ]


def _summary_label(records: Records, at: int, keep: Bools) -> str | None:
    """The row's only word, if it names a statistic and no other row has it in that column."""
    row = records.row(at)
    # A figure may come with its spread, as in 5.2 ± 1.1.
    figures = [looks_numeric(re.split(r" ?(?:±|\+/-| \()", cell)[0]) for cell in row]
    figures[0] &= not _SHORT_STATISTIC.fullmatch(row[0])
    words = [position for position, cell in enumerate(row) if cell not in _GAPS and not figures[position]]
    if len(words) != 1 or not any(figures):
        return None
    label = row[words[0]]
    if not any(pattern.fullmatch(label) for pattern in (_TOTAL, _STATISTIC, _SHORT_STATISTIC)):
        return None
    # After the figures stands the class, where a rare `N` or `average` is likelier than a statistic.
    if any(figures[: words[0]]) and label.casefold() not in ("mean", "sd", "median", "total"):
        return None
    return label if as_mask(pc.equal(records.cells_at(words[0]), label))[keep].sum() == 1 else None


def _is_prose(cell: str) -> bool:
    return not looks_numeric(cell) and sum(map(str.isalpha, cell[:100])) > 2
