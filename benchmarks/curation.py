"""Curates 200,000 rows, against the tests' row-by-row reading, which is timed on a sample and scaled.

The rows are passages of the books, with the lengths of real OpenOrca rows and five new words each. The
command is timed whole, from the start of Python to its last file; the baseline without its imports.
"""

import json
import lzma
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Figure, real_data, show
from tests.curation import reference

ROWS, BASELINE_ROWS, SAMPLES, CALIBRATION = 200_000, 10_000, 24_576, 1000
TOKENIZER, SPACE = "openai-community/gpt2", 220


def write_rows(path: Path) -> None:
    books = lzma.decompress((real_data() / "books/children.txt.xz").read_bytes())
    text = books.decode("ascii", errors="ignore")
    real = [json.loads(line) for line in (real_data() / "openorca/rows.jsonl").read_bytes().splitlines()]
    rng = random.Random(0)

    def passage(length: int) -> str:
        start = rng.randrange(len(text) - length)
        return text[text.find(" ", start) : start + length].strip() or "yes"

    def row(number: int) -> dict[str, str]:
        like = rng.choice(real)
        new_words = "".join(f" {rng.getrandbits(32):x}" for _ in range(5))
        accent = "" if (like["question"] + like["response"]).isascii() else "é"
        return {
            "id": f"{rng.choice(['cot', 'flan', 'niv', 't0'])}.{number}",
            "system_prompt": rng.choice(reference.BLOCKED) if rng.random() < 0.3 else like["system_prompt"],
            "question": passage(len(like["question"])) + new_words + accent,
            "response": passage(len(like["response"])),
        }

    with pq.ParquetWriter(path, pa.schema(dict.fromkeys(row(0), pa.string()))) as writer:
        for start in range(0, ROWS, BASELINE_ROWS):
            writer.write_table(pa.Table.from_pylist([row(start + n) for n in range(BASELINE_ROWS)]))


def run_command(rows: Path, out: Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds, and peak memory in GB."""
    settings = {"dataset_pq_path": rows, "export_dir": out, "model_dir": TOKENIZER}
    arguments = [f"{key}='{value}'" for key, value in settings.items()] + [f"response_init_token={SPACE}"]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "babylm.curate", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, memory


def run_baseline(rows: Path, out: Path) -> tuple[float, float, pd.DataFrame]:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER, model_max_length=10**9)
    start, cpu_start = time.perf_counter(), time.process_time()
    full, _ = reference.filter_rows(pq.ParquetFile(rows).read_row_group(0).to_pylist(), tokenizer, SPACE)
    share = BASELINE_ROWS / ROWS
    for label, table in reference.parts(full, int(SAMPLES * share), int(CALIBRATION * share)).items():
        table.to_pickle(out / f"{label}.pkl")
        table.to_parquet(out / f"{label}.parquet")
    return (time.perf_counter() - start) / share, (time.process_time() - cpu_start) / share, full


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_rows(folder / "rows.parquet")
        seconds, cpu, memory = run_command(folder / "rows.parquet", folder / "out")
        baseline, baseline_cpu, expected = run_baseline(folder / "rows.parquet", folder)
        full = pq.ParquetFile(next(folder.glob("out/*.full.parquet")))
        assert next(full.iter_batches(len(expected))).to_pylist() == expected.to_dict("records")
        kept = full.metadata.num_rows
    detail = (
        f"{seconds:.0f} s against {baseline:.0f} s, scaled from {BASELINE_ROWS:,} rows "
        f"(CPU time {cpu:.0f} s against {baseline_cpu:.0f} s); GPT-2's tokenizer"
    )
    yield Figure(f"Curating {ROWS:,} rows, against row by row", baseline / seconds, detail, at_least=3)
    yield Figure("Peak memory of that curation", memory, f"{kept:,} rows kept", at_most=4, unit=" GB")


if __name__ == "__main__":
    show(measure())
