"""Keeps the results that do not depend on the binary, in the folder where the bench is installed."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from .api import Json

FOLDER = Path(sys.prefix, "results")


def cached(settings: object, inputs: Iterable[Path], compute: Callable[[], Json]) -> Json:
    """Computes again when the settings' `repr`, or the content of one of the files, has changed."""
    digest = hashlib.sha256(b"".join([repr(settings).encode(), *(path.read_bytes() for path in inputs)]))
    path = FOLDER / f"{digest.hexdigest()[:32]}.json"
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(compute()))
        draft.replace(path)
    return dict(json.loads(path.read_text()))
