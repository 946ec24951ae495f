"""Usage: seed_traces.py FROM TO. Copies the first rows of each trace below FROM into TO."""

import json
import pathlib
import shutil
import sqlite3
import sys

source, corpus = map(pathlib.Path, sys.argv[1:])
for number, path in enumerate(sorted(source.rglob("*.csv"))):
    with path.open("rb") as rows:
        (corpus / f"{number}.csv").write_bytes(b"".join(row for _, row in zip(range(6), rows)))
for number, path in enumerate(sorted(source.rglob("*.db"))):
    database = sqlite3.connect(shutil.copyfile(path, corpus / f"{number}.db"), isolation_level=None)
    for kind, name in database.execute("SELECT type, name FROM sqlite_master").fetchall():
        if kind == "view":
            database.execute(f'DROP VIEW "{name}"')
        elif kind == "table":
            database.execute(f'DELETE FROM "{name}" WHERE rowid NOT IN (SELECT rowid FROM "{name}" LIMIT 12)')
    database.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 512; VACUUM")


def shortened(value):
    if isinstance(value, dict):
        return {key: shortened(inner) for key, inner in value.items() if key not in ("config", "args", "callback_records")}
    return [shortened(inner) for inner in value[:6]] if isinstance(value, list) else value


for number, path in enumerate(sorted(source.rglob("*_results.json"))):
    (corpus / f"{number}.json").write_text(json.dumps(shortened(json.loads(path.read_text()))))
