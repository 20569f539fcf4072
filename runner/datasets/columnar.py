"""Parquet and Arrow. Both can describe far more than they store, so sizes are checked before expanding."""

import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow
import pyarrow.compute
import pyarrow.parquet

from runner.core.errors import InputError
from runner.core.lenient_json import MAX_NESTING
from runner.core.textfiles import MEGABYTE, Place, printable, shortened, too_large
from runner.datasets.columns import GLANCED_ROWS, NamedColumns, key, roles_among
from runner.datasets.rows import (
    MAX_CELLS,
    MAX_FILE_BYTES,
    MAX_ROWS,
    InputRow,
    Table,
    cells_from,
    check_count,
)

# Arrow writes each compressed buffer as its unpacked length, then a Zstandard or LZ4 frame.
_FRAME = re.compile(rb"\x00\x00(?:\x28\xb5\x2f\xfd|\x04\x22\x4d\x18)")
# What a value costs as a Python object, roughly; it also bounds the number of empty ones.
_VALUE_BYTES = MAX_FILE_BYTES // MAX_CELLS
_SHORT_BYTES = 256  # a row, in a column that may hold answers


def read_within_memory_limit(data: bytes, name: str, wanted: NamedColumns) -> Table:
    """The table, read under a limit on memory. That cannot be lifted, so call it only in a child."""
    for kind, limit in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, 3072 * MEGABYTE)):
        with suppress(ValueError, OSError):  # a lower limit already holds, or the system has none
            resource.setrlimit(kind, (limit, limit))
    return read_columnar(data, name, wanted)


def read_columnar(data: bytes, name: str, wanted: NamedColumns) -> Table:
    is_parquet = data.startswith(b"PAR1")
    try:
        schema, batches = (_open_parquet if is_parquet else _open_arrow)(data, name, wanted)
        rows = list(_rows(schema.names, batches, name))
        if rows and wanted.answer is None and not wanted.others:
            used = set(_used_fields(schema, wanted, name))
            unread = [field.name for i, field in enumerate(schema) if i not in used and _is_plain(field.type)]
            for row, cells in zip(rows, _glance(data, unread) if unread else (), strict=False):
                row.cells.update(cells)
        return Table(rows)
    except InputError:
        raise
    except MemoryError:
        raise too_large(name, MAX_FILE_BYTES) from None
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
        kind = "Parquet" if is_parquet else "Arrow"
        raise InputError(
            f"{name} is a damaged or cut-off {kind} file: {printable(shortened(str(error), 200))}"
        ) from None


def _used_fields(schema: Any, wanted: NamedColumns, name: str) -> list[int]:
    """The columns that could matter. Others may be huge, such as images or sampled solutions."""
    roles = wanted.roles()
    return [
        index
        for index, field in enumerate(schema)
        if key(field.name) == "ismultipleanswer" or roles_among(_names(field, name, MAX_NESTING), roles)
    ]


def _is_plain(kind: Any) -> bool:
    types = pyarrow.types
    tests = (types.is_integer, types.is_floating, types.is_decimal, types.is_string, types.is_large_string)
    return any(test(kind) for test in tests)


def _glance(data: bytes, names: list[str]) -> list[dict[str, Any]]:
    """The first rows of those of these columns that are short, in case one holds the answers."""
    if data.startswith(b"PAR1"):
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        group = file.metadata.row_group(0)
        chunks = map(group.column, range(group.num_columns))
        most = _SHORT_BYTES * (group.num_rows + 1)
        short = {chunk.path_in_schema for chunk in chunks if chunk.total_uncompressed_size <= most}
        batches = file.iter_batches(GLANCED_ROWS, None, [n for n in names if n in short], use_threads=False)
    else:
        batches = (batch.slice(0, GLANCED_ROWS) for batch in _arrow_batches(data)[1])
    rows: list[dict[str, Any]] = []
    while len(rows) < GLANCED_ROWS and (batch := next(batches, None)) is not None:
        plain = batch.select([index for index, name in enumerate(batch.schema.names) if name in names])
        plain.validate(full=True)
        rows += plain.to_pylist()
    return rows


def _names(field: Any, name: str, depth: int) -> Iterator[str]:
    if depth == 0:
        raise InputError(f"{name} is nested more than {MAX_NESTING} levels deep, which is the limit")
    yield field.name
    for index in range(field.type.num_fields):
        inner = list(_names(field.type.field(index), name, depth - 1))
        if pyarrow.types.is_struct(field.type):
            yield from inner


def _open_parquet(data: bytes, name: str, wanted: NamedColumns) -> tuple[Any, Iterator[Any]]:
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
    schema, metadata = file.schema_arrow, file.metadata
    check_count(metadata.num_rows, MAX_ROWS, "rows", name)
    used = [schema.names[index] for index in _used_fields(schema, wanted, name)]
    prefixes = tuple(f"{column}." for column in used)
    chunks = [
        chunk
        for group in map(metadata.row_group, range(metadata.num_row_groups))
        for chunk in map(group.column, range(group.num_columns))
        if f"{chunk.path_in_schema}.".startswith(prefixes)
    ]
    check_count(sum(chunk.num_values for chunk in chunks), MAX_CELLS, "values", name)
    if sum(chunk.total_uncompressed_size for chunk in chunks) > MAX_FILE_BYTES:
        raise too_large(name, MAX_FILE_BYTES)
    # Left as dictionaries, repeated strings can be measured before they are copied out.
    repeated = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data), read_dictionary=sorted(repeated))
    # Prefix encoding repeats values too, but none is larger than the chunk that holds it.
    prefixed = [chunk.total_uncompressed_size for chunk in chunks if "DELTA_BYTE_ARRAY" in chunk.encodings]
    # Otherwise a group is read whole, since each batch would carry its own copy of the dictionary.
    size = max(1, MAX_FILE_BYTES // (max(prefixed) + 1)) if prefixed else MAX_ROWS
    return schema, (
        batch
        for group in range(metadata.num_row_groups)
        for batch in file.iter_batches(size, [group], used or schema.names[:1], use_threads=False)
    )


def _open_arrow(data: bytes, name: str, wanted: NamedColumns) -> tuple[Any, Iterator[Any]]:
    ends = (frame.start() + 2 for frame in _FRAME.finditer(data))
    if sum(int.from_bytes(data[end - 8 : end], "little") for end in ends if end % 8 == 0) > MAX_FILE_BYTES:
        raise too_large(name, MAX_FILE_BYTES)
    schema, batches = _arrow_batches(data)
    used = _used_fields(schema, wanted, name)
    return schema, (batch.select(used or [0]) for batch in batches)


def _arrow_batches(data: bytes) -> tuple[Any, Iterator[Any]]:
    if data.startswith(b"ARROW1"):
        reader = pyarrow.ipc.open_file(data)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    reader = pyarrow.ipc.open_stream(data)
    return reader.schema, iter(reader)


def _rows(names: list[str], batches: Iterator[Any], name: str) -> Iterator[InputRow]:
    count = size = 0
    for batch in batches:
        check_count(count + batch.num_rows, MAX_ROWS, "rows", name)
        batch.validate(full=True)
        size += sum(map(_expanded_size, batch.columns))
        if size > MAX_FILE_BYTES:
            raise too_large(name, MAX_FILE_BYTES)
        read = batch.schema.names
        for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            count += 1
            cells = cells_from(zip(read, map(_as_text, values), strict=True))
            # The first row also names the columns that were not read, so that errors can list them.
            yield InputRow(Place(name, "row", count), dict.fromkeys(names) | cells if count == 1 else cells)


def _expanded_size(array: Any) -> int:
    """About how many bytes the array takes once every value is written out."""
    kind, types = array.type, pyarrow.types
    size = len(array) * _VALUE_BYTES
    if size > MAX_FILE_BYTES:
        return size
    if types.is_struct(kind):
        return size + sum(map(_expanded_size, array.flatten()))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return size + _expanded_size(array.flatten())
    if types.is_dictionary(kind) and (
        types.is_string(kind.value_type) or types.is_large_string(kind.value_type)
    ):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return size + int(pyarrow.compute.sum(lengths).as_py() or 0)
    if types.is_dictionary(kind):
        return size + len(array) * _expanded_size(array.dictionary) // max(1, len(array.dictionary))
    if types.is_run_end_encoded(kind):
        return size + len(array) * _expanded_size(array.values)
    return size + int(array.nbytes)


def _as_text(value: object) -> object:
    """The value, decoded if it is bytes: some writers store text without marking it as such."""
    return value.decode() if isinstance(value, bytes) else value
