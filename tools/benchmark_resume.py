"""Kills runs at random moments and compares them with uninterrupted ones; then resumes a long journal."""

import subprocess
import tempfile
import time
from itertools import cycle
from pathlib import Path
from random import Random

import numpy as np
from common import EDGENAS, arguments_for, edgenas, events_of

from edgenas.architecture.costs import count_depth, count_macs, count_params
from edgenas.architecture.space import BlockSpace
from edgenas.architecture.space_settings import space_settings
from edgenas.records import Batch, CostMetrics, Trial
from edgenas.specs import ImageSpec, ModelSpec
from edgenas.storage.journal import Journal
from edgenas.strategies.base import Outcome, Problem
from edgenas.strategies.registry import create_strategy, list_strategy_names
from edgenas.tasks.classification import Classification
from edgenas.tuning.loop import SearchLoop


def outcome(run):
    trials = sorted(
        (t["trial"], t["rung"], t["architecture"], t.get("reward")) for t in events_of(run, "trial")
    )
    return trials, (run / "model.onnx").read_bytes()


def kill_runs(directory, expected):
    rng, kills, runs, phases, references = Random(0), 0, 0, dict[str, int](), {}
    x = np.random.default_rng(0).normal(size=(700, 2, 24)).astype(np.float32)
    np.savez(directory / "data.npz", x=x, y=x[:, 0].std(axis=1) > 1)
    for strategy in cycle(list_strategy_names()):
        options = [
            "--strategy",
            strategy,
            "--trials",
            "8",
            "--epochs",
            "14",
            "--max-params",
            "2k",
            "--workers",
            "1",
        ]
        if strategy not in references:
            edgenas("search", directory / "data.npz", *options, "--out", directory / strategy)
            decisions = events_of(directory / strategy, "decision")
            references[strategy] = (
                outcome(directory / strategy),
                decisions[-1]["elapsed"] - decisions[0]["elapsed"],
            )
        reference, working_seconds = references[strategy]
        run, runs, phase = directory / f"killed-{runs}", runs + 1, ""
        while True:
            started = (run / "settings.json").exists()
            arguments = (
                ["resume", run] if started else ["search", directory / "data.npz", *options, "--out", run]
            )
            with subprocess.Popen(
                [*EDGENAS, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            ) as process:
                # The first line comes once Python has started, and a kill before then tests little.
                process.stderr.readline()
                # Exporting starts over when resumed, and would otherwise take most of the kills.
                may_kill = kills < expected and phase != "exporting"
                try:
                    process.wait(rng.uniform(0, 0.3 * working_seconds) if may_kill else None)
                except subprocess.TimeoutExpired:
                    process.kill()
                last_line = (process.stderr.read().decode().splitlines() or [""])[-1]
            if process.returncode == 0:
                break
            if process.returncode > 0:
                raise SystemExit(f"{run}: {last_line}")
            phase = next(
                (name for name in ("searching", "training", "exporting") if last_line.startswith(name)),
                "other",
            )
            kills, phases[phase] = kills + 1, phases.get(phase, 0) + 1
        if outcome(run) != reference:
            raise SystemExit(f"{run} differs from the uninterrupted {strategy} run")
        if kills >= expected:
            print(
                f"{kills} kills over {runs} runs, by phase {phases}: every run equals its uninterrupted one"
            )
            return


class ReplayRunner:
    """A runner for a replay, which trains nothing."""

    def get_budget_fraction(self, trial):
        return 0.5

    def observe_trials(self, trials):
        pass


def write_long_journal(path, count):
    """The trials are made up: random networks, with a score that follows their size."""
    task = Classification("accuracy", labels=tuple("0123456789"))
    model_spec = ModelSpec(ImageSpec(32, 32, 3, (0,) * 3, (1,) * 3, (32, 32)), task)
    space, rng, lines, seen = BlockSpace(space_settings("auto", "image"), model_spec), Random(0), [], set()
    while len(seen) < count:
        outcomes = []
        while len(outcomes) < 4:
            if (architecture := space.sample(rng)) not in seen:
                seen.add(architecture)
                graph = architecture.lower(model_spec)
                sizes = {
                    "params": count_params(graph),
                    "macs": count_macs(graph),
                    "depth": count_depth(graph),
                }
                measures = CostMetrics(
                    **sizes, size_bytes=4 * sizes["params"], ram_bytes=9000, latency_ms=sizes["macs"] / 1e8
                )
                reward = 90 - abs(np.log(sizes["macs"] / 1e7)) + rng.random()
                scores = {"score": reward / 100, "loss": 1, "reward": reward, "elapsed": len(seen)}
                lines.append(
                    Trial(
                        trial=len(seen),
                        architecture=architecture.text,
                        phase="employed",
                        status="trained",
                        measures=measures,
                        **scores,
                    )
                )
                outcomes.append(Outcome(architecture, reward, 0.5, len(seen)))
        lines.append(
            Batch(
                phase="employed",
                architectures=[each.design.text for each in outcomes],
                trials=[each.trial for each in outcomes],
                elapsed=len(seen),
            )
        )
    path.write_text("".join(line.model_dump_json() + "\n" for line in lines))
    return space


def resume_long_journals(directory):
    for count in (100, 10_000):
        space = write_long_journal(directory / "long.jsonl", count)
        started = time.monotonic()
        search = SearchLoop(
            create_strategy("hybrid", Problem(space)), ReplayRunner(), Journal(directory / "long.jsonl", 0)
        )
        replayed, asks = time.monotonic() - started, []
        for _ in range(5):
            started = time.monotonic()
            architectures = search.strategy.ask()
            asks.append(time.monotonic() - started)
            search.strategy.tell([Outcome(architecture, 85.0, 0.5) for architecture in architectures])
        print(
            f"{count:,} trials: read and replayed in {replayed:.2f} s; "
            f"a batch is proposed in {np.median(asks):.2f} s"
        )


def main():
    parser = arguments_for(__doc__, data=False)
    parser.add_argument("--kills", type=int, default=100)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as directory:
        resume_long_journals(Path(directory))
        kill_runs(Path(directory), kills)


if __name__ == "__main__":
    main()
