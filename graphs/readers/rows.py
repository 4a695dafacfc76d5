"""Splits lines of delimited text into rows of cells, for tables and streams alike."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, takewhile

from spikeloom.base.text import counted

SPACES = " "
SEPARATORS = ("\t", ";", "|", ",", SPACES)
ONE_BYTE = "\x1f"  # stands in for a longer separator, which the libraries do not take
MARKED_LINE = r"(?m)^ *(?:[#%]|//|```).*"
JSON_OBJECT = re.compile(r'\s*\{\s*["}]')
OPEN_QUOTE = "a quote opens here and never closes in its row, or a value is too long; close the quote, or remove it"

_END = "\uffff"  # a last line, which only an open quote swallows
_UNSPACED = re.compile(r"[^ \t]+")
_MARK = re.compile(r" *(?:[#%]+|//|```)( |(?:fields|types|path|open|close|separator|\w+_(?:separator|field))\s)?")
_VALUE = re.compile(r"[-+−]?[.,]?\d[\d\s.,:/+\-eETZ]*|.*\d:\d\d.*|(\d+\W)?[A-Za-z]{3,9}\W[\d\s,]*\d\d")


@dataclass(frozen=True)
class Layout:
    """The layout of a text table. `start` counts the lines above the first row, and `titles` are the skipped ones.

    With `ends_in_list`, the header's last name stands for all further cells of a row, as in JODIE's files. If
    it `keeps_list`, they are read as one cell in square brackets.
    """

    separator: str
    width: int
    names: tuple[str, ...] = ()
    start: int = 0
    titles: tuple[str, ...] = ()
    ends_in_list: bool = False
    keeps_list: bool = False

    def is_comment(self, line: str) -> bool:
        """Return whether a line is a comment. `#python,#rust,3` and `% Arabica,b,3` are rows, and `# 1,2,3` is not."""
        if not (mark := _MARK.match(line)):
            return False
        first, *rest = cells = split_line(line, self.separator)
        if not rest and f'{self.separator}"' in line and self.separator != SPACES:  # a value goes on in the next line
            return False
        if not mark[1]:
            return not rest
        first = first[len(mark[0].strip()) :].strip()
        if len(cells) != self.width or self.separator == SPACES or is_value(first) or first.endswith(":"):
            return True
        is_prose = not self.names or f"{self.separator} " in line or tuple(rest) == self.names[1:]
        return is_prose and not any(map(is_value, rest))

    def read(self, line: str, following: Iterable[str]) -> tuple[list[str] | None, int]:
        """Return the cells of the row that starts on a line, or None for a stray quote, and its count of lines.

        A following line that is a whole row by itself shows a stray quote. Between tabs, that is plain text.
        """
        within = takewhile(lambda other: not self._is_next_row(line, other), following) if '"' in line else ()
        cells, count = _read_row(line, within, self.separator)
        if cells is None and self.separator == "\t" and line.count("\t") == self.width - 1:
            return [split_line(cell, "\t")[0] for cell in line.split("\t")], 1
        if cells and self.keeps_list and len(cells) > self.width:
            cells[self.width - 1 :] = [f"[{' '.join(cell.strip() or 'nan' for cell in cells[self.width - 1 :])}]"]
        return cells, count

    def _is_next_row(self, opening: str, line: str) -> bool:
        """Tell whether a line has a row's width, and a number or a date where the opening line has one."""
        first, cells = (split_line(text.replace('"', ""), self.separator) for text in (opening, line))
        if line.count('"') % 2 == 0:
            cells = split_line(line, self.separator)
        elif len(first) != self.width:  # this line may close the quote, and hold the rest of the row
            return False
        valued = [n for n, cell in enumerate(first[: self.width]) if is_value(cell)] or range(self.width)
        return len(cells) == self.width and any(is_value(cells[n]) for n in valued)

    def with_unnamed(self, lines: Sequence[str]) -> "Layout":
        """Add the columns that R's `write.table` leaves out of its header, if these lines have them.

        They are the row numbers and, between spaces, each date's time of day.
        """
        rows = [split_line(line, self.separator) for line in lines]
        numbers = [row[0] for row in rows]
        is_counted = len(rows) > 7 and any(numbers == [str(n + first) for n in range(len(rows))] for first in (0, 1))
        is_quoted = all(re.match(r'"\d+"[ \t]', line) for line in lines) and len(set(numbers)) == len(rows)
        names = ["", *self.names] if is_counted or is_quoted else [*self.names]
        for n, cell in enumerate(rows[0] if self.separator == SPACES else ()):
            if re.fullmatch(r"\d\d:\d\d:[\d.]+", cell) and len(names) < len(rows[0]):
                names.insert(n, "")
        fits = all(len(row) == len(names) for row in rows) and any(row[-1] for row in rows)
        return replace(self, width=len(names), names=tuple(names)) if fits else self

    def keeping(self, attributes: Sequence[str]) -> "Layout":
        """Keep the list that ends each row, if it is among the attributes."""
        return replace(
            self, keeps_list=self.ends_in_list and self.names[-1].casefold() in map(str.casefold, attributes)
        )

    def is_header(self, row: Sequence[str]) -> bool:
        """Return whether a row has the header's names, in any order."""
        return row[0].strip() in self.names and {cell.strip() for cell in row} - {""} == {*self.names} - {""}

    def width_fault(self, row: Sequence[str]) -> str:
        """Say why a row has too few or too many cells, or return the empty text. Nameless last cells may be absent."""
        is_long = not self.ends_in_list and any(cell.strip() for cell in row[self.width :])
        if not is_long and (len(row) >= self.width or (self.names and not any(self.names[len(row) :]))):
            return ""
        expected = f"{'the header has' if self.names else 'other rows have'} {self.width}"
        advice = "; put quotes round a value that holds the separator" if is_long and self.separator != SPACES else ""
        return f"the row is too {'long' if is_long else 'short'}: {counted(len(row), 'value')} where {expected}{advice}"


def is_value(cell: str) -> bool:
    """Return whether a cell looks like a number or a date, and so not like a name."""
    return _VALUE.fullmatch(cell) is not None


def _read_row(line: str, following: Iterable[str], separator: str) -> tuple[list[str] | None, int]:
    """Return the cells of the row that starts on a line, or None if its quote never closes, and its count of lines."""
    if '"' not in line:
        return (_UNSPACED.findall(line) or [""]) if separator == SPACES else line.split(separator), 1
    mark = separator if len(separator) == 1 else ONE_BYTE
    first = line.replace("\t", " ").strip(" ") if separator == SPACES else line
    lines = (f"{text.replace(separator, mark)}\n" for text in chain([first], following))
    reader = csv.reader(chain(lines, [_END]), delimiter=mark, skipinitialspace=True)
    try:
        row = [cell.replace(mark, separator) for cell in next(reader)]
    except csv.Error:  # a cell of over 128 kB
        return None, reader.line_num
    return None if row[-1].endswith(_END) else row, reader.line_num


def split_line(line: str, separator: str) -> list[str]:
    """Split one line by itself into trimmed cells."""
    return [cell.strip() for cell in _read_row(line, (), separator)[0] or [line]]
