"""--task anomaly and --detect-unknown on real data, beside scikit-learn's detectors on the same rows.

tables    trained on half of the normal rows, and tested on the others and on every anomaly
har       each class left out in turn; the other five are normal, without their labels
unknown   classifiers that are trained without some classes
flowers   a left-out kind of flower, with and without pretrained weights
ranking   how well the validation score against synthetic anomalies orders networks by their true AUROC
"""

import time
from functools import partial
from itertools import product
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import arguments_for, print_header, print_row, result_of
from scipy.stats import spearmanr
from sklearn.cluster import KMeans
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from edgenas.architecture.architecture import Architecture
from edgenas.architecture.network import make_untrained_network
from edgenas.backends.onnx.predictor import OnnxPredictor
from edgenas.backends.onnx.writer import write_model
from edgenas.data.inputs import read_inputs
from edgenas.specs import ModelSpec
from edgenas.tasks.classification import Classification

BASELINES = ("Isolation forest", "k-means, 32", "Gaussian mixture, 4", "5 nearest neighbours")
GROSS_INPUTS = ("White noise", "Zeros", "Scaled by 9.81")
TABLES = {"creditcard_subset": {}, "mammography": {"header": None}}
BAND_EDGES = (1, 2, 4, 8, 16, 32)


def score_baselines(training, test, is_anomaly, seed):
    scaler = StandardScaler().fit(training)
    training, test = scaler.transform(training), scaler.transform(test)
    scores = (
        -IsolationForest(random_state=seed).fit(training).score_samples(test),
        KMeans(32, random_state=seed).fit(training).transform(test).min(axis=1),
        -GaussianMixture(4, random_state=seed).fit(training).score_samples(test),
        NearestNeighbors(n_neighbors=5).fit(training).kneighbors(test)[0].mean(axis=1),
    )
    return [roc_auc_score(is_anomaly, each) for each in scores]


def describe_windows(windows):
    """The baselines' features: log band powers, means and standard deviations."""
    bands = np.split(np.abs(np.fft.rfft(windows)) ** 2, BAND_EDGES, axis=2)[1:]
    powers = [np.log(band.mean(axis=2) + 1e-6) for band in bands]
    return np.hstack([*powers, windows.mean(axis=2), windows.std(axis=2)])


def read_model_inputs(run, source):
    return np.concatenate(
        [batch for _, batch in read_inputs([source], OnnxPredictor(run / "model.onnx").model_spec)]
    )


def measure_gross_detection(run, normal):
    """Return the fraction of each of GROSS_INPUTS that is flagged. `normal` are inputs of the model."""
    predictor, rng = OnnxPredictor(run / "model.onnx"), np.random.default_rng(0)
    noise, scaled = rng.normal(size=normal.shape) * normal.std(), 9.81 * normal
    if normal.dtype == np.uint8:
        noise, scaled = rng.integers(256, size=normal.shape), scaled.clip(max=255)
    outputs = (predictor.compute_first_output(x.astype(normal.dtype)) for x in (noise, 0 * normal, scaled))
    return [np.mean(each.argmax(axis=1) == each.shape[1] - 1) for each in outputs]


def measure_latency_ratio(run, result, inputs):
    """Time the run's architecture with and without the unknown class, interleaved."""
    spec, architecture = (
        OnnxPredictor(run / "model.onnx").model_spec,
        Architecture.parse(result["architecture"]),
    )
    plain = ModelSpec(
        type(spec.input)(**vars(spec.input) | ({"limit": None} if hasattr(spec.input, "limit") else {})),
        Classification(spec.task.metric, labels=spec.task.labels[:-1]),
    )
    networks = (make_untrained_network(architecture.lower(each), each) for each in (spec, plain))
    predictors = [OnnxPredictor(write_model(each).SerializeToString()) for each in networks]
    seconds = np.empty((1000, 2))
    for step, index in np.ndindex(seconds.shape):
        started = time.perf_counter()
        predictors[index](inputs[:1])
        seconds[step, index] = time.perf_counter() - started
    return np.divide(*np.median(seconds, axis=0))


def split_table(directory, name, seed):
    values = pd.read_csv(directory / f"{name}.csv", **TABLES[name])
    labels = values.pop(values.columns[-1])
    is_anomaly = (labels != labels.mode()[0]).to_numpy()
    normal = np.random.default_rng(seed).permutation(np.flatnonzero(~is_anomaly))
    is_test = ~np.isin(np.arange(len(values)), normal[: len(normal) // 2])
    x = values.to_numpy(float)
    return {"x_train": x[~is_test], "x_test": x[is_test], "y_test": is_anomaly[is_test].astype(int)}


def split_har(directory, class_index, keeps_labels=False):
    arrays = dict(np.load(directory / "har.npz"))
    is_kept = arrays["y_train"] != class_index
    arrays |= {name: values[is_kept] for name, values in arrays.items() if name.endswith("train")}
    if keeps_labels:
        return arrays
    is_anomaly = (arrays["y_test"] == class_index).astype(int)
    return {name: arrays[name] for name in ("x_train", "groups_train", "x_test")} | {"y_test": is_anomaly}


def link_files(source, directory, left_out):
    """A fifth of the files are the test data, and only that has the classes `left_out`."""
    files = sorted(source.glob("*/*"))
    for file, draw in zip(files, np.random.default_rng(0).random(len(files)), strict=True):
        link = directory / ("test" if draw < 0.2 else "train") / file.parent.name / file.name
        if (draw < 0.2 or file.parent.name not in left_out) and not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.resolve())
    return directory


def search(arguments, name, seed, data, *options):
    """`data` is a directory, or arrays."""
    out = arguments.out / f"{name}-{seed}"
    out.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(data, dict):
        np.savez(path := out.with_suffix(".npz"), **data)
        data = path
    limits = ("--time", f"{arguments.seconds}s", "--max-size", "50KB", "--seed", seed, *arguments.options)
    return out, result_of(out, "search", data, *limits, *options)


def print_anomaly_runs(arguments, cases, describe=np.asarray):
    """Each case is a name, a seed and arrays."""
    print_header("Data", "Seed", "AUROC", *BASELINES, "False alarms", "Detected", *GROSS_INPUTS)
    for name, seed, arrays in cases:
        run, result = search(arguments, name, seed, arrays, "--task", "anomaly")
        training, test, labels = (arrays[key] for key in ("x_train", "x_test", "y_test"))
        aurocs = result["test_score"], *score_baselines(describe(training), describe(test), labels, seed)
        rates = [result["test_scores"][key] for key in ("false-alarm-rate", "detection-rate")]
        rates += measure_gross_detection(run, read_model_inputs(run, {"x": test[labels == 0]}))
        print_row(name, seed, *(f"{each:.3f}" for each in aurocs), *(f"{each:.1%}" for each in rates))


def benchmark_tables(arguments):
    cases = product(TABLES, arguments.seeds)
    print_anomaly_runs(arguments, ((*case, split_table(arguments.data, *case)) for case in cases))


def benchmark_har(arguments):
    names = np.load(arguments.data / "har.npz")["classes"]
    cases = product(arguments.classes, arguments.seeds)
    cases = ((f"har-{names[index].lower()}", seed, split_har(arguments.data, index)) for index, seed in cases)
    print_anomaly_runs(arguments, cases, describe_windows)


def print_unknown_run(arguments, name, seed, data, *options):
    run, result = search(arguments, name, seed, data, *options)
    scores, stored = result["test_scores"], np.load(run / "test_predictions.npz")
    is_known = stored["targets"] != len(result["labels"]) - 1
    accuracy = np.mean((stored["outputs"][:, :-1].argmax(axis=1) == stored["targets"])[is_known])
    source = {"x": data["x_train"][::20]} if isinstance(data, dict) else sorted((data / "train").iterdir())[0]
    inputs = read_model_inputs(run, source)
    rates = (
        accuracy,
        scores["false-alarm-rate"],
        scores["detection-rate"],
        *measure_gross_detection(run, inputs),
    )
    is_classifier, auroc = result["task"] == "classification", scores.get("unknown-auroc") or scores["auroc"]
    cells = [f"{each:.1%}" for each in rates]
    latency = f"{measure_latency_ratio(run, result, inputs) - 1:+.1%}" if is_classifier else ""
    print_row(name, seed, f"{auroc:.3f}", cells[0] * is_classifier, *cells[1:], latency)


def print_unknown_header():
    print_header(
        "Data", "Seed", "AUROC", "Known classes", "False alarms", "Detected", *GROSS_INPUTS, "Latency"
    )


def benchmark_unknown(arguments):
    print_unknown_header()
    for name, seed in product(arguments.sets, arguments.seeds):
        if name == "fsdd":
            data = link_files(arguments.data / name, arguments.out / name, ("8", "9"))
        else:
            data = split_har(arguments.data, 2, keeps_labels=True)
        print_unknown_run(arguments, f"{name}-unknown", seed, data, "--detect-unknown")


def benchmark_flowers(arguments):
    print_unknown_header()
    data = link_files(arguments.data / "flowers", arguments.out / "flowers", ("tulips",))
    modes = {"unknown": ["--detect-unknown"], "anomaly": ["--task", "anomaly"]}
    starts = {"pretrained": ["--max-size", "1MB"], "scratch": ["--max-size", "1MB", "--no-pretrained"]}
    for mode, start, seed in product(arguments.modes, starts, arguments.seeds):
        print_unknown_run(arguments, f"flowers-{mode}-{start}", seed, data, *modes[mode], *starts[start])


def benchmark_ranking(arguments):
    print_header(
        "Data", "Networks", "Spearman", "True AUROC: lowest", "Median", "Highest", "Of the best ranked"
    )
    cases = {name: (partial(split_table, arguments.data, name, 0), 60_000) for name in TABLES}
    cases |= {
        f"har, class {index}": (partial(split_har, arguments.data, index), 10_000)
        for index in arguments.classes
    }
    for name, (read_arrays, sample_count) in cases.items():
        synthetic, true = np.transpose(
            score_sampled_networks(read_arrays(), sample_count, arguments.networks)
        )
        values = spearmanr(synthetic, true)[0], *np.quantile(true, [0, 0.5, 1]), true[synthetic.argmax()]
        print_row(name, len(true), *(f"{each:.3f}" for each in values))


def score_sampled_networks(arrays, sample_count, network_count):
    """Return the validation score and the test AUROC of random networks of up to 12,000 parameters."""
    import torch

    from edgenas.architecture.costs import count_params
    from edgenas.architecture.space import BlockSpace
    from edgenas.architecture.space_settings import space_settings
    from edgenas.data.loading import load
    from edgenas.data.options import DataOptions
    from edgenas.tasks.open_set import detection_auroc
    from edgenas.training.device_dataset import DeviceDataset
    from edgenas.training.network import DynamicNet
    from edgenas.training.recipe import make_default_recipe
    from edgenas.training.trainer import Trainer, predict_rows

    with TemporaryDirectory() as cache:
        loaded = load(arrays, DataOptions(task="anomaly"), Path(cache))
    spec, (fold,), rng, scores = loaded.dataset.model_spec, loaded.dataset.folds, Random(0), []
    data, test = (DeviceDataset(rows, spec, "cpu") for rows in (loaded.dataset.rows, loaded.test))
    space = BlockSpace(space_settings("auto", spec.input.kind), spec)
    recipe = make_default_recipe(spec, len(fold.train), sample_count, (), 1)
    torch.manual_seed(0)
    while len(scores) < network_count:
        if count_params(graph := space.sample(rng).lower(spec)) <= 12_000:
            Trainer(net := DynamicNet(graph, spec), data, fold.train, recipe, 0).run(sample_count)
            sides = (data, fold.validation), (test, np.arange(len(loaded.test)))
            scores.append([detection_auroc(predict_rows(net, *side)) for side in sides])
    return scores


WORKS = {
    "tables": benchmark_tables,
    "har": benchmark_har,
    "unknown": benchmark_unknown,
    "flowers": benchmark_flowers,
    "ranking": benchmark_ranking,
}


def main():
    parser = arguments_for(__doc__, out="anomalies")
    parser.add_argument("--works", nargs="+", default=list(WORKS), choices=list(WORKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--classes", nargs="+", type=int, default=range(6), help="those of har to leave out")
    parser.add_argument("--sets", nargs="+", default=["fsdd", "har"], help="for the work `unknown`")
    parser.add_argument("--modes", nargs="+", default=["unknown", "anomaly"], help="for the work `flowers`")
    parser.add_argument("--networks", type=int, default=12, help="for the work `ranking`")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--int8", dest="options", action="append_const", const="--int8", default=[])
    arguments = parser.parse_args()
    for name in arguments.works:
        WORKS[name](arguments)
        print()


if __name__ == "__main__":
    main()
