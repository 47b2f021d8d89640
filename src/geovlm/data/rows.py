"""The rows of a JSON, JSON Lines, CSV or Parquet file. Only their places are held in memory."""

import codecs
import csv
import io
import mmap
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from geovlm.errors import InputError, blame

Row = dict[str, Any]
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 100  # Lines.


class Rows(ABC):
    is_table = False  # If so, an empty cell is a missing field.

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, number: int) -> Row:
        """A row. The `InputError` for a malformed one gives the cause, and `place` says where it is."""

    def place(self, number: int) -> str:
        return f"{self.path}, row {number + 1}"

    def scan(self) -> Iterator[Row | InputError]:
        """Every row in order, or what is wrong with it."""
        for number in range(len(self)):
            try:
                yield self[number]
            except InputError as error:
                yield error


def open_rows(path: Path, key_columns: Sequence[str] = ("question",)) -> Rows:
    """Having one of `key_columns` is how a table's header is told from the titles above it."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    rows: Rows
    with blame(path, OSError):
        if path.suffix.lower() == ".parquet":
            rows = _ParquetRows(path)
        elif path.suffix.lower() in (".csv", ".tsv", ".txt"):
            rows = _TableRows(path, key_columns)
        else:
            rows = _JsonRows(path)
    if not len(rows):
        raise InputError(f"{path}: the file holds no rows")
    return rows


class _TextRows(Rows):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._starts, self._sizes, self._lines = array("q"), array("q"), array("q")
        with path.open("rb") as file:
            head = file.read(4096)
            if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in head:
                raise InputError(f"{path}: not UTF-8 text; save it as CSV or JSON in UTF-8")
            file.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
            for start, size, line in self._find(file):
                self._starts.append(start)
                self._sizes.append(size)
                self._lines.append(line)

    @abstractmethod
    def _find(self, file: BinaryIO) -> Iterator[tuple[int, int, int]]:
        """Each row's first byte, size and line."""

    @abstractmethod
    def _parse(self, text: bytes) -> Row: ...

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, number: int) -> Row:
        with self.path.open("rb") as file:
            return self._read(file, number)

    def scan(self) -> Iterator[Row | InputError]:
        with self.path.open("rb") as file:
            for number in range(len(self)):
                try:
                    yield self._read(file, number)
                except InputError as error:
                    yield error

    def place(self, number: int) -> str:
        shares_line = len(self) > 1 and self._lines[0] == self._lines[1]
        return super().place(number) if shares_line else f"{self.path}, line {self._lines[number]}"

    def _read(self, file: BinaryIO, number: int) -> Row:
        file.seek(self._starts[number])
        try:
            return self._parse(file.read(self._sizes[number]))
        except UnicodeDecodeError:
            raise InputError("not UTF-8 text; save the file as UTF-8") from None


class _JsonRows(_TextRows):
    """One array of objects, or one object a line."""

    def _find(self, file: BinaryIO) -> Iterator[tuple[int, int, int]]:
        start = file.tell()
        is_array = file.read(4096).lstrip().startswith(b"[")
        file.seek(start)
        if not is_array:
            for line, text in enumerate(file, 1):
                if not text.isspace():
                    yield start, len(text), line
                start += len(text)
            return
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with blame(self.path, msgspec.DecodeError):
            unparsed = msgspec.json.decode(memoryview(content)[start:], type=list[msgspec.Raw])
        line, counted = 1, start
        for text in map(bytes, unparsed):
            found = content.find(text[:16], start)
            line += content[counted:found].count(b"\n")
            yield found, len(text), line
            counted, start = found, found + len(text)

    def _parse(self, text: bytes) -> Row:
        try:
            return msgspec.json.decode(text, type=dict)
        except msgspec.DecodeError as error:
            raise InputError(f"not a JSON object: {error}") from None


class _TableRows(_TextRows):
    is_table = True

    def __init__(self, path: Path, key_columns: Sequence[str]) -> None:
        self._key_columns = key_columns
        super().__init__(path)

    def _find(self, file: BinaryIO) -> Iterator[tuple[int, int, int]]:
        end = file.tell()
        # Latin-1 keeps one character a byte. The rows are decoded as UTF-8 when they are parsed.
        characters = io.TextIOWrapper(file, "latin-1", newline="")

        def counted() -> Iterator[str]:
            nonlocal end
            for text in characters:
                end += len(text)
                yield text

        lines = counted()
        header_line = self._find_header(lines)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        start, line = end, header_line + 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)) and _column_names(cells) != self._columns:
                    yield start, end - start, line
                start, line = end, header_line + reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.path}, line {line}: a quotation mark is out of place ({error})") from None

    def _find_header(self, lines: Iterator[str]) -> int:
        for line, text in enumerate(islice(lines, _HEADER_WITHIN), 1):
            for self._delimiter in _DELIMITERS:
                self._columns = _column_names(
                    next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True))
                )
                named = list(filter(None, self._columns))
                if set(self._key_columns) & set(named) and len(named) > 1:
                    if len(set(named)) < len(named):
                        raise InputError(f"{self.path}, line {line}: two columns have the same name")
                    return line
        raise InputError(f"{self.path}: no header row with a {self._key_columns[0]!r} column and others")

    def _parse(self, text: bytes) -> Row:
        lines = io.StringIO(text.decode(), newline=None)
        cells = [cell.strip() for cell in next(csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True))]
        if any(cells[max(number for number, name in enumerate(self._columns) if name) + 1 :]):
            raise InputError(f"more cells than columns; put quotation marks around text with a {self._delimiter!r}")
        return {
            name: self._plain_number(cell) for name, cell in zip(self._columns, cells, strict=False) if name and cell
        }

    def _plain_number(self, cell: str) -> str:
        """Spreadsheets that separate cells with semicolons write decimals with a comma."""
        if self._delimiter != ";" or not re.fullmatch(r"-?\d+,\d+", cell):
            return cell
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
            raise InputError(f"{cell} is ambiguous; write {cell.replace(',', '.')} or {cell.replace(',', '')}")
        return cell.replace(",", ".")


def _column_names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip().lower()) for cell in cells]


class ArrowRows(Rows):
    """The rows of a `datasets.Dataset`, with images left as their bytes or paths."""

    def __init__(self, path: Path, dataset: Any) -> None:
        super().__init__(path)
        self._table = dataset.data

    def __len__(self) -> int:
        return self._table.num_rows

    def __getitem__(self, number: int) -> Row:
        return self._table.fast_slice(number, 1).to_pylist()[0]


class _ParquetRows(ArrowRows):
    def __init__(self, path: Path) -> None:
        import datasets  # It takes a second to import, and only this format needs it.

        with blame(f"{path}: not a readable Parquet file", ValueError, datasets.exceptions.DatasetsError):
            super().__init__(path, datasets.Dataset.from_parquet(str(path)))
