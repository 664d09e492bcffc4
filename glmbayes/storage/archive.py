"""A zip of one JSON document and its NumPy arrays, whose sizes are checked before it is read."""

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np

from .._version import __version__
from ..arrays import Array
from ..errors import InputError, StorageError
from .values import ARRAY_KINDS, Record, decode_object, encode_value

type FilePath = str | os.PathLike[str]

FORMAT_NAME, FORMAT_VERSION = "glmbayes fit", 1
DOCUMENT_NAME = "fit.json"
MAX_CONTENT_BYTES = 8_000_000_000
MAX_DOCUMENT_BYTES = 500_000_000
MAX_EXPANSION_BYTES = 100_000_000
"""What decompression may add to the file's size. `build_archive` does not compress."""

_MALFORMED_CONTENT_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
    *(ArithmeticError, AttributeError, LookupError, SyntaxError, TypeError, ValueError),
)


@contextmanager
def explain_errors(path: FilePath) -> Iterator[None]:
    """Around code that interprets a file: make each error name it."""
    prefix = f"Cannot load {os.fspath(path)}."
    try:
        yield
    except InputError as error:
        error.args = (f"{prefix} {error}",)
        raise
    except _MALFORMED_CONTENT_ERRORS as error:
        raise StorageError(
            f"{prefix} The file is damaged ({type(error).__name__}: {str(error)[:200]}). "
            "Use another copy, or save the fit again."
        ) from error


def build_archive(document: Record) -> bytes:
    """The same document gives the same bytes, as no member has a modification time."""
    header = {"format": FORMAT_NAME, "version": FORMAT_VERSION, "written_by": __version__}
    arrays: dict[str, Array] = {}
    text = json.dumps(encode_value(header | document, "", arrays), indent=1)
    _check_sizes(len(text), len(text) + sum(array.nbytes for array in arrays.values()))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT_NAME), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
    return buffer.getvalue()


def _check_sizes(document_size: int, total_size: int, max_total: int = MAX_CONTENT_BYTES) -> None:
    for subject, size, limit in [
        (DOCUMENT_NAME, document_size, MAX_DOCUMENT_BYTES),
        ("The content", total_size, min(max_total, MAX_CONTENT_BYTES)),
    ]:
        if size > limit:
            raise StorageError(
                f"{subject} is too large: {size:,} bytes, and the limit is {limit:,}."
            )


def read_archive(path: FilePath | io.BytesIO) -> Record:
    with path if isinstance(path, io.BytesIO) else Path(path).expanduser().open("rb") as file:
        is_zip, file_size = file.read(2) == b"PK", file.seek(0, os.SEEK_END)
        try:
            archive = zipfile.ZipFile(file)
        except zipfile.BadZipFile:
            problem = "is truncated or damaged" if is_zip else "is not a saved fit, which is a zip"
            raise StorageError(f"The file {problem}. It has {file_size:,} bytes.") from None
        if DOCUMENT_NAME not in archive.namelist():
            raise StorageError(f"The zip is not a saved fit: it has no {DOCUMENT_NAME}.")
        _check_sizes(
            archive.getinfo(DOCUMENT_NAME).file_size,
            sum(member.file_size for member in archive.infolist()),
            file_size + MAX_EXPANSION_BYTES,
        )
        text = _read_member(archive, DOCUMENT_NAME)
        _check_header(json.loads(text))  # first, since a newer version may have other tags
        read_array = cache(partial(_read_array, archive))
        return json.loads(text, object_hook=partial(decode_object, read_array))


def _check_header(document: object) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise StorageError(f"The zip is not a saved fit: {DOCUMENT_NAME} has another format.")
    if document["version"] > FORMAT_VERSION:
        raise StorageError(
            f"The file has format {document['version']}, from glmbayes {document['written_by']}, "
            f"and glmbayes {__version__} reads up to format {FORMAT_VERSION}. Upgrade glmbayes."
        )


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Only for these two methods does zipfile stop decompressing at the requested size."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} has the compression method {member.compress_type}")
    if member.header_offset < 0:
        raise ValueError(f"{name} starts before the file")
    with archive.open(member) as file:
        return file.read(member.file_size)


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    """NumPy allocates whatever a header declares, so the header is checked against the size."""
    file = io.BytesIO(content := _read_member(archive, name))
    if np.lib.format.read_magic(file) != (1, 0):
        raise ValueError(f"{name} is not in version 1.0 of the NPY format")
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    size = len(content) - file.tell()
    if dtype.kind not in ARRAY_KINDS or math.prod(shape) * dtype.itemsize != size:
        raise ValueError(f"{name} declares shape {shape} and dtype {dtype} for {size:,} bytes")
    file.seek(0)
    return np.lib.format.read_array(file, allow_pickle=False)
