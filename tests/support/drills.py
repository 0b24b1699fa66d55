"""Run `chaos mltrain drill`, and see what it leaves."""

import json
import os
from pathlib import Path


def drill(chaos, *words):
    """The command, and what `--json` holds."""
    run = chaos("mltrain", "drill", "--json", "result.json", *words)
    written = chaos.folder / "result.json"
    return run, json.loads(written.read_text() or "null") if written.exists() else None


def causes(result):
    return [finding["cause"] for finding in result["findings"]]


def contents(folder):
    """All below a folder: each file's bytes, each link's target, and None for each folder."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            content = os.readlink(path) if path.is_symlink() else None if path.is_dir() else path.read_bytes()
            found[str(path.relative_to(folder))] = content
    return found
