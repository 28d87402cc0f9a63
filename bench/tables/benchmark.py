"""Compares lockstep-mlp's defaults with RealMLP, scikit-learn's MLP and linear model, and trees.

Run it after `./run build`, with the packages of requirements.txt. It prints the tables of
docs/recipe.md. The splits and the peers' results are kept in --cache, so a second run only repeats
the trainer.
"""

import argparse
import json
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path

from models import PEERS, run_peer
from sources import TABLES, Table, write_split

ROOT = Path(__file__).resolve().parents[2]
OURS = "Lockstep"

Result = tuple[float, float]  # The test error, and the CPU seconds.


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_trainer(trainer: Path, table: Table, train: Path, test: Path) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        metrics = Path(folder) / "metrics.jsonl"
        command = [str(trainer), "--data", str(train), "--test-data", str(test)]
        command += ["--label", table.label, "--task", table.task, "--metrics", str(metrics)]
        start = cpu_seconds_of_children()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = cpu_seconds_of_children() - start
        last = json.loads(metrics.read_text().splitlines()[-1])
    return last["test_rmse"] if table.task == "regression" else 1 - last["test_accuracy"], seconds


def measure(table: Table, args: argparse.Namespace) -> dict[str, Result]:
    folder = args.cache / f"{table.name}-{args.split}"
    folder.mkdir(parents=True, exist_ok=True)
    train, test = folder / "train.csv", folder / "test.csv"
    if not test.exists():
        write_split(table, args.split, train, test)
    results = {}
    if not args.peers_only:
        results[OURS] = run_trainer(args.trainer, table, train, test)
    for peer in PEERS:
        cached = folder / f"{peer}.json"
        if not cached.exists():
            cached.write_text(json.dumps(run_peer(peer, table, train, test, args.split)))
        error, seconds = json.loads(cached.read_text())
        results[peer] = error, seconds
    return results


def is_behind(table: Table, ours: float, theirs: float) -> bool:
    """Whether we trail by over 5% of the RMSE, or by over 2 points of accuracy."""
    return ours > 1.05 * theirs if table.task == "regression" else ours > theirs + 0.02


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |")


def print_results(results: dict[Table, dict[str, Result]]) -> None:
    models = list(results[TABLES[0]])
    print_row("Table", *models)
    print("|---" * (len(models) + 1) + "|")
    for table, row in results.items():
        form = ".5g" if table.task == "regression" else ".2%"
        print_row(table.name, *(format(row[model][0], form) for model in models))
    ratios = [
        statistics.geometric_mean(row[model][0] / row["RealMLP"][0] for row in results.values())
        for model in models
    ]
    print_row("Error / RealMLP's, geometric mean", *(f"{ratio:.3f}" for ratio in ratios))
    seconds = [sum(row[model][1] for row in results.values()) for model in models]
    print_row("CPU seconds in all", *(f"{total:.1f}" for total in seconds))
    for table, row in results.items():
        for peer in ("MLP", "linear"):
            if OURS in row and is_behind(table, row[OURS][0], row[peer][0]):
                print(f"On {table.name}, {OURS} is over 2 points or 5% behind: {peer}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", type=Path, default=ROOT / "build/release/bin/lockstep-mlp")
    parser.add_argument("--cache", type=Path, default=ROOT / "build/tables")
    parser.add_argument("--split", type=int, default=0, help="seeds the splits and the peers")
    parser.add_argument("--peers-only", action="store_true", help="does not run the trainer")
    args = parser.parse_args()
    print_results({table: measure(table, args) for table in TABLES})


if __name__ == "__main__":
    main()
