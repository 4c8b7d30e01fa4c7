import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_documented_tables_are_those_of_the_recorded_results():
    command = [sys.executable, ROOT / "experiments/no_search/report.py"]
    tables = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert tables.strip() in (page := (ROOT / "docs/benchmarks/no-search.md").read_text())
    command.append(ROOT / "experiments/no_search/scheduler.jsonl")
    tables = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert tables.partition("\n\n")[0] in page
