import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_deployment_page_has_the_tables_of_the_recorded_results():
    command = [sys.executable, ROOT / "experiments/deployment/report.py"]
    tables = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert tables.strip() in (ROOT / "docs/benchmarks/deployment.md").read_text()
