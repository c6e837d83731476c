"""From a file to a table, by one library call for each format."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
from charset_normalizer import from_bytes

from dpcalc.errors import InputError, MissingExtraError
from dpcalc.training.data.labels import listed
from dpcalc.training.data.settings import DataSettings
from dpcalc.training.data.tables.delimited import read_delimited
from dpcalc.training.data.tables.frame import read_frame
from dpcalc.training.data.tables.table import DataTable, distinct_names

# With every encoding allowed, a table's few accents are often taken for Chinese, even in UTF-8.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_file(path: Path, settings: DataSettings) -> DataTable:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if path.is_dir() or suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return _read_sheet(path, settings)
    text, notes = _decoded(path, settings.encoding)
    if suffix in (".jsonl", ".ndjson", ".json"):
        with _read_as(path, "plain JSON with one object for each record"):
            lines = not text.lstrip().startswith("[")
            frame = pd.read_json(
                io.StringIO(text, newline=None), lines=lines, dtype=False, precise_float=True
            )
        if len(frame) == 1 and all(isinstance(cell, dict | list) for cell in frame.iloc[0]):
            raise InputError(
                f"{path} is one JSON object. Save one for each record, as pandas' orient='records' does."
            )
        table = _file_table(path, read_frame(frame).cells)
    elif suffix == ".arff":
        table = _read_arff(path, text)
    elif settings.task == "next-token" and suffix == ".txt" and not settings.text:
        texts = [line for line in re.split(r"[\r\n]+", text) if line.strip()]
        table = _file_table(path, pa.table({"text": pa.array(texts, pa.string())}))
        notes.append("Each line is one text.")
    elif settings.task == "next-token" and _has_one_column(text, str(settings.text_column)):
        with _read_as(path, "one column of texts, with quotes around any that has a comma"):
            separator = "\t" if suffix == ".tsv" else ","
            frame = pd.read_csv(io.StringIO(text), sep=separator, header=None, dtype=str, na_filter=False)
        table = _file_table(path, pa.table({frame.iat[0, 0]: pa.array(frame[0][1:], pa.string())}))
    else:
        table = read_delimited(text, str(path), settings)
    return replace(table, notes=(*notes, *table.notes))


def _has_one_column(text: str, name: str) -> bool:
    return re.match(rf'"?{re.escape(name)}"? *[\r\n]', text, re.IGNORECASE) is not None


def _file_table(path: Path, cells: pa.Table) -> DataTable:
    header = tuple(cells.column_names)
    cells = cells.rename_columns(distinct_names(header))
    return DataTable(title=str(path), header=header, cells=cells, rows=np.arange(1, len(cells) + 1))


def _read_parquet(path: Path) -> DataTable:
    with _read_as(path, "Parquet"):
        dataset = pyarrow.dataset.dataset(path, partitioning="hive" if path.is_dir() else None)
        cells = dataset.to_table()
        cells.validate(full=True)
    if len({frozenset(file.physical_schema.names) for file in dataset.get_fragments()}) > 1:
        raise InputError(
            f"The files in {path} have different columns. Name one file, or give them all the same."
        )
    notes = (f"Its {len(dataset.files):,} files are read as one table.",) if len(dataset.files) > 1 else ()
    return replace(_file_table(path, cells), notes=notes)


def _read_arff(path: Path, text: str) -> DataTable:
    with _read_as(path, "ARFF"):
        import arff

        # The library knows every type but dates.
        text = re.sub(r"""(?im)^(@attribute\s+('.*?'|".*?"|\S+)\s+)date\b[^\r\n]*""", r"\1string", text)
        content = arff.load(io.StringIO(text, newline=None))
    nominal = {name: "category" for name, kind in content["attributes"] if isinstance(kind, list)}
    frame = pd.DataFrame(content["data"], columns=list(dict(content["attributes"])))
    return _file_table(path, read_frame(frame.astype(nominal)).cells)


def _read_sheet(path: Path, settings: DataSettings) -> DataTable:
    with _read_as(path, "a workbook"):
        book = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
    filled = [name for name, sheet in book.items() if min(sheet.shape) > 1]
    chosen = [name for name in filled if name.casefold() == (settings.sheet or name).casefold()]
    if not filled:
        raise InputError(f"{path} holds no table. It needs a header and rows, in two or more columns.")
    if len(chosen) != 1:
        raise InputError(f"{path} has a table in {listed(filled)}. Name one as `sheet`.")
    # As text, a sheet has its title, header and numbers found as in any other file.
    table = read_delimited(book[chosen[0]].to_csv(header=False, index=False), str(path), settings, ",")
    return replace(table, notes=(f"The sheet is {listed(chosen)}.", *table.notes))


def _decoded(path: Path, encoding: str | None) -> tuple[str, list[str]]:
    with pa.input_stream(path) as stream:
        content = stream.read()
    notes = []
    if encoding is None:
        matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
        # Text in another encoding is hardly ever valid UTF-8.
        encoding = max(
            (match.encoding for match in matches), key=lambda name: name == "utf_8", default="utf_8"
        )
        notes = [] if encoding == "utf_8" else [f"The text is read as {encoding}; `encoding` names another."]
    with suppress(UnicodeError):
        text = content.decode(encoding)
        if text[:100].count("\0") < 5:  # More are the sign of UTF-16 without its mark, or of no text at all.
            return text.removeprefix("\ufeff"), notes
    raise InputError(f"{path} is not {encoding} text. Save it in UTF-8, or name its `encoding`.")


@contextmanager
def _read_as(path: Path, form: str) -> Iterator[None]:
    """Each library has errors of its own, and their words may quote a record."""
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except ImportError:
        raise MissingExtraError(f"Reading {form}", "train") from None
    except Exception as error:
        place = f", at line {error.line}" if hasattr(error, "line") else ""
        raise InputError(f"{path} cannot be read as {form}{place}. Write or copy it again.") from None
