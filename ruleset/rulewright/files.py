"""Reading text as people save it, and writing it so that a crash loses nothing."""

from __future__ import annotations

import io
import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

from rulewright import limits
from rulewright.errors import Place, RulewrightError

_UNDECODED = re.compile("[\udc80-\udcff]+")


def readable(text: str) -> str:
    """An argument or a path as text: the bytes in it that the locale could not decode are read as UTF-8."""
    return _UNDECODED.sub(lambda run: run[0].encode(errors="surrogateescape").decode(errors="replace"), text)


def printable(line: str) -> str:
    """A line with escapes for the characters that could break out of a comment, or that XML cannot hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in readable(line))


def read_text(path: str | Path) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with every line ending as `\\n`."""
    try:
        with open(path, "rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        raise RulewrightError(f"cannot read the file: {error.strerror}", "check the path", Place(str(path))) from None
    if len(data) > limits.FILE_BYTES:
        raise RulewrightError(f"the file is over {limits.FILE_BYTES >> 20} MiB", "split it", Place(str(path)))
    # Like JSON, all our formats begin with an ASCII character or a byte-order mark.
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        lines = re.split(r"\r\n|\r|\n", error.object[: error.start].decode(encoding, "replace"))
        place = Place(str(path), len(lines), len(lines[-1]) + 1)
        if encoding.startswith("utf-8"):
            raise RulewrightError("the file is not UTF-8 text", "save it as UTF-8", place) from None
        problem = f"the file begins as {encoding[:6].upper()} text, and is cut short or damaged here"
        raise RulewrightError(problem, "restore it, or save it as UTF-8", place) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_files(contents: Mapping[Path, bytes | Path]) -> None:
    """Replace each file whole, with bytes or a copy. None is replaced until all are on disk, which may be full."""
    drafts: dict[Path, Path] = {}
    path = Path()
    try:
        for path, data in contents.items():
            if isinstance(data, bytes) and (path.is_char_device() or path.is_fifo()):
                # Such as /dev/null, which must be written to and never replaced.
                path.write_bytes(data)
                continue
            target = path.resolve()
            target.parent.mkdir(parents=True, exist_ok=True)
            drafts[target] = target.with_name(f".{target.name}.{os.getpid()}.tmp")
            with _opened(data) as source, open(drafts[target], "wb") as file:
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
            if target.is_file():
                shutil.copymode(target, drafts[target])
        for path, draft in drafts.items():
            os.replace(draft, path)
    except BrokenPipeError:
        raise
    except OSError as error:
        remedy = "check the path, its permissions and the free space"
        raise RulewrightError(f"cannot write the file: {error.strerror}", remedy, Place(str(path))) from None
    finally:
        for draft in drafts.values():
            if draft.exists():
                draft.unlink()


def _opened(data: bytes | Path) -> BinaryIO:
    return io.BytesIO(data) if isinstance(data, bytes) else data.open("rb")


def write_text(path: str | Path, text: str) -> None:
    """Replace one file atomically with UTF-8 text."""
    write_files({Path(path): text.encode()})
