"""Made-up runs of every kind, for the report's tests."""

import math
from dataclasses import replace
from random import Random

import numpy as np

from edgenas.data.sample_sources import SampleSources
from edgenas.records import Batch, BlockSummary, CostMetrics, GpuReadings, Result, Trial, Variant
from edgenas.reporting.view import Predictions, RunView
from edgenas.specs import AudioSpec, Column, ModelSpec, SensorSpec, TableSpec
from edgenas.storage.events import RungSchedule
from edgenas.tasks import TASKS
from edgenas.tuning.ranking import select_best_trial

PHASES = ["seeds", "controller", "controller", "employed", "onlooker", "employed", "onlooker", "scout"]
BLOCKS = ["conv(16)", "pool", "conv(32,s=2)", "res(64)", "sep(48,k=5)", "conv(64)"]
BUDGETS = {"latency_ms": 0.5, "size_bytes": 400_000}
COMMAND = "edgenas search data/parts --max-latency 0.5ms --max-size 400KB --seed 0"
ANIMALS = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def trial(number, score=0.5, latency=1.0, size=1000, ram=1000, **fields):
    measures = CostMetrics(
        params=size // 4, macs=size * 20, depth=4, size_bytes=size, ram_bytes=ram, latency_ms=latency
    )
    defaults = {"architecture": f"conv({number}) gap", "phase": "seeds", "status": "trained"}
    return Trial(trial=number, score=score, measures=measures, **defaults | fields)


def search(count, as_score=lambda quality: quality, blocks=5):
    rng, events = Random(0), [RungSchedule(rungs=[1, 2])]
    for number in range(count):
        phase, elapsed = PHASES[number * len(PHASES) // count], 5 + 300 * number / count
        text = " ".join([*rng.choices(BLOCKS, k=blocks), "gap"])
        if phase == "controller" and number % 3 == 0:
            figures = {"entropy": 2.6 - 4 * number / count + rng.random() / 9, "beta": 0.05}
            events.append(
                Batch(trials=[], phase=phase, architectures=[text], figures=figures, elapsed=elapsed)
            )
        latency = 0.25 * rng.lognormvariate(0, 0.6)
        size, ram = (round(latency * scale * rng.lognormvariate(0, 0.3)) for scale in (6e5, 2e5))
        quality = 0.66 + 0.05 * math.log(latency) + 0.04 * number / count + rng.gauss(0, 0.025)
        fields = {
            "score": as_score(quality),
            "reward": 100 * quality,
            "samples": 8000,
            "seconds": 200 / count,
        }
        if latency > BUDGETS["latency_ms"] or size > BUDGETS["size_bytes"]:
            reason = "over latency_ms" if latency > BUDGETS["latency_ms"] else "over size_bytes"
            fields = {"score": None, "status": "rejected", "reason": reason}
        elif number % 41 == 40:
            fields = {
                "score": None,
                "status": "failed",
                "reason": "diverged",
                "detail": "The loss became NaN",
            }
        common = {"architecture": text, "phase": phase, "elapsed": elapsed}
        events.append(trial(number, latency=latency, size=size, ram=ram, **common, **fields))
    best = [event for event in events if isinstance(event, Trial) and event.reward]
    for rung in (1, 2):
        best = sorted(best, key=lambda found: -found.reward)[: max(1, len(best) // 5)]
        for index, found in enumerate(best):
            quality = found.reward / 100 + 0.07 + rng.gauss(0, 0.01)
            update = {"rung": rung, "phase": "playoff", "samples": 8000 * 3**rung, "reward": 100 * quality}
            elapsed = 250 + 60 * (rung + index / len(best))
            best[index] = found.model_copy(update=update | {"score": as_score(quality), "elapsed": elapsed})
        events += best
    return events, max(best, key=lambda found: found.reward)


def make_result(best_trial, **fields):
    shapes = [(16, 32, 32), (16, 16, 16), (32, 8, 8), (64, 8, 8), (64, 4, 4), (64,), (10,)]
    names = [*best_trial.architecture.split()[:5], "gap", "head"]
    fractions = [0.21, 0.04, 0.17, 0.43, 0.12, 0.02, 0.01]
    blocks = [
        BlockSummary(
            name=name,
            shape=shape,
            params=round(fraction * 9e4),
            macs=round(fraction * 7e6),
            latency_share=fraction,
        )
        for name, shape, fraction in zip(names, shapes, fractions, strict=True)
    ]
    defaults = {
        "architecture": best_trial.architecture,
        "trial": best_trial.trial,
        "data": "data/parts",
        "kind": "image",
        "task": "classification",
        "labels": [],
        "positive": None,
        "threshold": None,
        "metric": "accuracy",
        "validation_score": 0.8571,
        "test_score": 0.8492,
        "test_interval": (0.8421, 0.8561),
        "test_rows": 2000,
        "test_scores": {"accuracy": 0.8492, "balanced-accuracy": 0.8488, "f1": 0.8479},
        "latency_source": "measured",
        "latency_p95_ms": 0.49,
        "parity_max_abs": 1.2e-6,
        "parity_rows": 256,
        "precision": "fp32",
        "budgets": BUDGETS,
        "target": "this machine",
        "provider": "CPUExecutionProvider",
        "blocks": blocks,
        "trials": 120,
        "seconds": 592.0,
        "training_seconds": 170.0,
        "final_epochs": 7.5,
        "versions": {"edgenas": "0.1.0", "python": "3.12.4", "torch": "2.14.1", "onnxruntime": "1.32.0"},
        "command": COMMAND,
    }
    return Result(**best_trial.measures.model_dump(), **defaults | fields)


def make_predictions(classes, rows=2000, fractions=None, channels=None):
    rng = np.random.default_rng(0)
    targets = rng.choice(classes, rows, p=fractions)
    logits = rng.normal(size=(rows, classes)) + np.log(fractions or 1) / 2
    logits[np.arange(rows), targets] += 3
    outputs = (np.exp(2 * logits) / np.exp(2 * logits).sum(1, keepdims=True)).astype(np.float32)
    worst = np.argsort(outputs[np.arange(rows), targets])[:24]
    images = rng.integers(256, size=(len(worst), 8, 8, channels), dtype=np.uint8) if channels else None
    return Predictions(targets, outputs, outputs.argmax(1), None, worst, images)


def view(events=(), result=None, predictions=None, **fields):
    run = RunView(
        "runs/parts",
        "data/parts",
        "accuracy",
        True,
        BUDGETS,
        "measured",
        COMMAND,
        events,
        select_best_trial(events),
        result,
        predictions,
    )
    return replace(run, **fields)


def images(labels=ANIMALS, trials=120, blocks=5, channels=3, **fields):
    events, best_trial = search(trials, blocks=blocks)
    predictions = make_predictions(len(labels), rows=max(2000, 30 * len(labels)), channels=channels)
    return view(events, make_result(best_trial, labels=labels, **fields), predictions)


def hundred_classes():
    return images([f"{ANIMALS[index % 10]}_{index}" for index in range(100)], channels=1)


def rare_binary():
    events, best_trial = search(60)
    scores = {"precision": 0.81, "recall": 0.74, "auroc": 0.98}
    fields = {"labels": ["0", "1"], "positive": 1, "threshold": 0.5, "test_scores": scores}
    result = make_result(best_trial, kind="table", metric="auprc", **fields)
    return view(events, result, make_predictions(2, rows=30_000, fractions=[0.996, 0.004]), metric="auprc")


def regression():
    events, best_trial = search(60, as_score=lambda quality: 1e5 * (1 - quality))
    events.append(trial(60, score=4e9, latency=0.2, size=90_000, ram=50_000, elapsed=430, samples=8000))
    rng = np.random.default_rng(0)
    targets = rng.lognormal(12, 0.5, 4000).astype(np.float32)
    predicted = (targets * rng.normal(1, 0.2, 4000)).astype(np.float32)
    worst = np.argsort(-np.abs(predicted - targets))[:24]
    scores = {"validation_score": 30211.4, "test_score": 31250.2, "test_interval": (30100.0, 32400.0)}
    result = make_result(
        best_trial, kind="table", task="regression", metric="mae", test_scores={"r2": 0.8123}, **scores
    )
    predictions = Predictions(targets, predicted[:, None], predicted, None, worst, None)
    return view(events, result, predictions, metric="mae", higher_is_better=False)


def several_outputs(task="multi-label"):
    """The last output has no score, as one that does not vary in the test rows."""
    events, best_trial = search(60)
    rng, labels = np.random.default_rng(0), ["<b>worn</b>", "</script>", "absent"]
    targets = rng.integers(2, size=(500, 3))
    outputs = 0.3 * targets + 0.7 * rng.random(targets.shape)
    scores = {labels[0]: {"f1": 0.9}, labels[1]: {"f1": 0.7}}
    fields = {"labels": labels, "threshold": (0.5, 0.0123, 0.5), "output_scores": scores}
    result = make_result(best_trial, task=task, test_scores={"f1": 0.8}, **fields)
    return view(events, result, Predictions(targets, outputs, outputs.round(), None, np.arange(3), None))


def int8_estimated():
    variants = {
        "fp32": Variant(validation_score=0.8601, test_score=0.8533, size_bytes=910_000, latency_ms=0.61),
        "int8": Variant(validation_score=0.8571, test_score=0.8492, size_bytes=268_000, latency_ms=0.44),
    }
    gpu = GpuReadings(
        name="NVIDIA T4", memory_bytes=1_400_000_000, memory_source="process", utilisation_percent=71
    )
    fields = {"latency_source": "estimated", "latency_p95_ms": None, "target": "raspberry-pi-4"}
    run = images(precision="int8", variants=variants, gpu=gpu, **fields)
    return replace(run, latency_source="estimated")


def in_progress():
    return view(search(120)[0][:50])


def nothing_fits():
    rejected = {"score": None, "status": "rejected", "reason": "over latency_ms"}
    return view([trial(number, latency=3.0 - number, **rejected) for number in range(3)])


def one_training():
    return replace(images(trials=1, peak_memory_bytes=4_200_000, runtime="onnxruntime 1.20.1"), events=[])


def untimed():
    run = images(trials=30, latency_source=None, latency_p95_ms=None)
    for measures in [run.result, *(found.measures for found in run.trials)]:
        measures.latency_ms = None
    for block in run.result.blocks:
        block.latency_share = None
    return replace(run, budgets={}, latency_source=None)


def add_samples(run, input_spec, file="takes/{}.wav", label_name="label"):
    """Return `run` with a model, a source for each test row, and the signals of the worst rows."""
    row_count, worst_count = len(run.predictions.targets), len(run.predictions.worst_rows)
    sources = SampleSources(np.array([file.format(row) for row in range(row_count)]), np.arange(row_count))
    signals = None
    if input_spec.kind != "table":
        signals = np.random.default_rng(0).normal(0, 0.01, (worst_count, *input_spec.shape))
    task = TASKS[run.result.task](run.metric, label_name, tuple(run.result.labels))
    return replace(
        run,
        result=run.result.model_copy(update={"kind": input_spec.kind}),
        predictions=replace(run.predictions, sources=sources, worst_images=None, worst_signals=signals),
        model_spec=ModelSpec(input_spec, task),
    )


AUDIO_SPEC = AudioSpec(4000, 8000, 256, 128, 32)
SENSOR_SPEC = SensorSpec(3, 50, (), (), ("x", "<i>y</i>", "z"))
TABLE_SPEC = TableSpec((Column("age"), Column("income"), Column("time", is_used=False)))
