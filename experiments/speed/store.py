"""Results that are saved as they come, so that a benchmark can continue."""

import json

from evolve.files.atomic import write_atomically


def read(file, default=None):
    return json.loads(file.read_text()) if file.exists() else default


def write(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, json.dumps(value, indent=1).encode() + b"\n")
    return value
