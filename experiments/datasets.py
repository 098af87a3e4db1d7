"""The pinned public data files of `SOURCES.tsv`."""

import csv
import gzip
import os
from pathlib import Path

import pooch

SOURCES = Path(__file__).with_name("SOURCES.tsv")


def fetch(
    name: str, *, sources: Path = SOURCES, server: str = "https://raw.githubusercontent.com"
) -> Path:
    """Return a file from the folder `SEQJAX_DATA`, or else download it once and check its hash."""
    with sources.open(encoding="utf-8", newline="") as file:
        rows = {row["file"]: row for row in csv.DictReader(file, delimiter="\t")}
    if name not in rows:
        raise ValueError(f"{name} is not listed in {sources}")
    if folder := os.environ.get("SEQJAX_DATA"):
        if not (path := Path(folder, name)).is_file():
            raise SystemExit(f"{path} is missing; add it, or unset SEQJAX_DATA to download it")
        return path
    row, path = rows[name], pooch.os_cache("seqjax") / name
    url = f"{server}/{row['repository']}/{row['commit']}/{row['path']}"
    return Path(pooch.retrieve(url, f"sha256:{row['sha256']}", path.name, path.parent))


def genome(name: str) -> str:
    """Return the bases of a FASTA file that holds one record."""
    path = fetch(name)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="ascii") as file:
        return "".join(line.strip() for line in file if not line.startswith(">")).upper()
