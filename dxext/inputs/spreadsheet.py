"""Reading a table as people save it."""

import csv
import re
import statistics
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dxext.inputs.table import Table
from dxext.tensors import Array

MAX_BYTES = 200_000_000
DELIMITERS = (";", "\t", ",", " ", "|")
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eEdD][+-]?\d+)?")
COMMENT = re.compile(r"^\s*(%|//|```)|(^|\s)#(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)")
"""A spreadsheet's error is a bad value, and no comment."""
SPELLINGS = str.maketrans({"−": "-", ",": ".", "d": "e", "D": "e"})
AXIS_NAMES = ({"x", "x1", "r", "position"}, {"y", "x2"})
VALUE_NAMES = {"v", "u", "potential", "energy", "potential energy"}


class Line(NamedTuple):
    number: int
    cells: list[str]


def read_table(path: str | PathLike[str], columns: Sequence[str] = ()) -> Table:
    """Read columns x and V, or x, y and V on a grid. ``columns`` picks them, by name or from 1."""
    path = Path(path)
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB.")
    texts = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    try:
        lines = _lines(texts)
        above, rows = _parted(lines)
        width = _width(rows)
        header = _header(above, texts, rows[0], width, lines)
        chosen = _columns(header, rows, width, columns)
        values = _numbers(rows, chosen)
        headings = [header[i] for i in chosen] if header else []
        return Table(*_gridded(values, np.array([line.number for line in rows])), headings)
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def _is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell.replace("−", "-")) is not None


def _cells(text: str, delimiter: str) -> list[str]:
    text = " ".join(text.split()) if delimiter == " " else text
    cells = [
        cell.strip()
        for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


class Lines(list[Line]):
    delimiter: str


def _lines(texts: list[str]) -> Lines:
    """Split the lines that are no comments, at the delimiter that finds most rows of numbers."""
    bare = [(i, COMMENT.split(text)[0]) for i, text in enumerate(texts, 1)]
    bare = [(i, text) for i, text in bare if text.strip()]
    sample = [text for _, text in bare[:: len(bare) // 200 + 1]]

    def found(delimiter: str) -> tuple[int, int]:
        """Count the rows of numbers alone, and then those with two numbers beside text."""
        rows = [[_is_number(c) for c in _cells(text, delimiter) if c] for text in sample]
        return sum(len(row) > 1 and all(row) for row in rows), sum(sum(row) > 1 for row in rows)

    delimiter = max(DELIMITERS, key=found)
    if not found(delimiter)[1]:
        raise ValueError(
            "no row holds a position and a value. Save it as UTF-8 text, with columns x and V."
        )
    lines = Lines(line for i, text in bare if (line := Line(i, _cells(text, delimiter))).cells)
    lines.delimiter = delimiter
    return lines


def _parted(lines: Lines) -> tuple[list[Line], list[Line]]:
    """Return the titles and the header, and the rows. A row that lacks a value is still a row."""
    counts = [sum(map(_is_number, line.cells)) for line in lines]
    usual = int(np.median([count for count in counts if count > 1]))
    first = next(
        i
        for i, count in enumerate(counts)
        if count >= usual and _is_number_row(lines[i], lines[-1])
    )
    while first and counts[first - 1] and len(lines[first - 1].cells) <= len(lines[first].cells):
        # Between spaces, a title such as "Table 1" has as many cells as a row.
        if lines.delimiter == " " and re.fullmatch("[A-Z][a-z]{3,}:?", lines[first - 1].cells[0]):
            break
        first -= 1
    return lines[:first], lines[first:]


def _is_number_row(line: Line, last: Line) -> bool:
    return sum(not _is_number(cell) for cell in line.cells if cell) <= max(len(last.cells) - 2, 0)


def _width(rows: list[Line]) -> int:
    """Return the usual number of cells. A line with more numbers was split in the wrong places."""
    width = statistics.mode(len(line.cells) for line in rows)
    for line in rows:
        if any(map(_is_number, line.cells[width:])):
            raise ValueError(
                f"line {line.number} has {len(line.cells)} cells, but most have {width}."
            )
    return width


def _header(
    above: list[Line], texts: list[str], first: Line, width: int, lines: Lines
) -> list[str]:
    """Return the nearest line above the rows that has a cell for each column, if any has."""
    start = above[-1].number - 1 if above else 0
    for text in reversed(texts[start : first.number - 1]):
        cells = _cells(re.sub(r" +([(\[])", r"\1", text.lstrip("#%/ ")), lines.delimiter)
        named = any(_name(cell) in AXIS_NAMES[0] | VALUE_NAMES for cell in cells)
        if len(cells) == width and (named or not COMMENT.match(text)):
            return cells
    return []


def _name(heading: str) -> str:
    """Return a heading without its unit or its argument, as in "V(x) [eV]"."""
    return re.split(r"[(\[/_]| in ", heading.lower())[0].strip()


def _columns(header: list[str], rows: list[Line], width: int, asked: Sequence[str]) -> list[int]:
    names = list(map(_name, header))
    if asked:
        known = {str(i + 1): i for i in range(width)}
        for spellings in (names, [heading.lower() for heading in header]):
            known |= {name: i for i, name in enumerate(spellings) if spellings.count(name) == 1}
        chosen = [known.get(column.lower(), -1) for column in asked]
        if -1 in chosen or len(set(chosen)) != len(asked) or len(asked) not in (2, 3):
            raise ValueError(
                f"the columns must be x and V, or x, y and V, out of {header or width}, "
                f"but they are {list(asked)}."
            )
        return chosen
    used = [
        i
        for i in range(width)
        if any(line.cells[i : i + 1] not in ([], [""]) for line in rows[:100])
    ]
    # An unnamed first column under a header is a row index.
    used = used[1:] if header and not header[used[0]] and len(used) > 2 else used
    roles = [
        [i for i in used if header and names[i] in role] for role in (*AXIS_NAMES, VALUE_NAMES)
    ]
    x, y, value = roles
    if len(x) == len(value) == 1 and len(y) <= 1:
        return x + y + value
    if len(used) == 2:
        return used[::-1] if x == used[1:] or value == used[:1] else used
    if len(used) == 3 and len(value) < 2:
        return used
    raise ValueError(
        f"line {rows[0].number} has {len(used)} columns, and it is unclear which are the position "
        "and the potential. Choose them with --columns."
    )


def _numbers(rows: list[Line], chosen: list[int]) -> Array:
    marks: dict[str, int] = {}

    def numbers() -> Iterator[float]:
        for line in rows:
            for i in chosen:
                cell = line.cells[i] if i < len(line.cells) else ""
                if not (
                    _is_number(cell) and np.isfinite(value := float(cell.translate(SPELLINGS)))
                ):
                    found = f"{cell!r} is not a finite number" if cell else "a value is missing"
                    raise ValueError(f"line {line.number}, column {i + 1}: {found}.")
                for mark in ".,":
                    if mark in cell:
                        marks.setdefault(mark, line.number)
                yield value

    values = np.fromiter(numbers(), float).reshape(-1, len(chosen))
    if len(marks) > 1:
        raise ValueError(
            f"line {marks[',']} has a comma in a number and line {marks['.']} a point, so one of "
            "them may separate thousands. Use one decimal mark, and no other."
        )
    return values


def _gridded(values: Array, numbers: np.ndarray) -> tuple[list[Array], Array]:
    ticks, places = zip(*(np.unique(x, return_inverse=True) for x in values.T[:-1]), strict=True)
    shape = tuple(map(len, ticks))
    if np.prod(shape, dtype=float) > 2 * len(values):
        raise ValueError(
            f"from line {numbers[0]} on there are three columns, but the first two do not form a "
            "grid, so it is unclear which is the potential. Choose x and V with --columns."
        )
    flat = np.atleast_1d(np.ravel_multi_index(places, shape))
    source = np.full(np.prod(shape), -1)
    source[flat[::-1]] = np.arange(len(flat))[::-1]
    if len(clashes := np.flatnonzero(values[source[flat], -1] != values[:, -1])):
        a, b = source[flat[clashes[0]]], clashes[0]
        raise ValueError(
            f"lines {numbers[a]} and {numbers[b]} are conflicting duplicates: they give "
            f"{values[a, -1]:g} and {values[b, -1]:g} at the position {values[a, :-1].tolist()}."
        )
    if len(gaps := np.flatnonzero(source < 0)):
        where = [float(t[i]) for t, i in zip(ticks, np.unravel_index(gaps[0], shape), strict=True)]
        near = numbers[source[np.flatnonzero(source >= 0)[max(gaps[0] - 1, 0)]]]
        raise ValueError(f"the grid has a missing value at {where}, next to that of line {near}.")
    return list(ticks), values[source, -1].reshape(shape)
