"""Searches on tables, sensor windows and audio, beside scikit-learn on the same splits.

    python tools/benchmark_data_kinds.py DATA_FOLDER --out runs/kinds

docs/benchmarks.md says what the folder holds. Finished runs are kept in --out.
"""

import numpy as np
import pandas as pd
from common import arguments_for, print_header, print_row, result_of, spread
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, average_precision_score, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from edgenas.data.loading import load
from edgenas.data.options import DataOptions

# The subset holds every fraud, but one legitimate row in this many.
LEGITIMATE_WEIGHT = 23.98


def cases(data, out):
    """For each: the source, its data options, its other options, and its seeds."""
    fraud = pd.read_csv(data / "creditcard_subset.csv")
    fraud.assign(weight=np.where(fraud["Class"], 1, LEGITIMATE_WEIGHT)).to_csv(out / "fraud.csv", index=False)
    small_audio = ["--max-params", "15k"]
    return {
        "har": (data / "har.npz", {}, ["--max-params", "10k"], 3),
        "california": (data / "california_housing.csv", {"label": "median_house_value"}, [], 3),
        "fraud": (out / "fraud.csv", {"label": "Class", "weight": "weight"}, ["--max-params", "4614"], 3),
        "fsdd": (data / "fsdd", {}, small_audio, 3),
        "breast-cancer": ("breast-cancer", {}, ["--time", "30s"], 10),
        "bank": (data / "bank.csv", {"label": "y"}, [], 3),
        "titanic": (data / "titanic.csv", {"label": "Survived"}, [], 3),
        "fsdd-speaker": (data / "fsdd", {"group": "_([a-z]+)_"}, small_audio, 1),
    }


def baselines(loaded):
    """Test scores of scikit-learn's models, fitted on every row that the search could see."""
    model_spec, rows, test = loaded.dataset.model_spec, loaded.dataset.rows, loaded.test
    if model_spec.input.kind != "table":
        return {}
    categorical = np.array([bool(column.categories) for column in model_spec.input.columns])
    trees = {"categorical_features": categorical, "random_state": 0}
    if model_spec.task.kind == "regression":
        model = HistGradientBoostingRegressor(max_iter=500, **trees).fit(rows.inputs, rows.targets)
        return {"boosted trees": mean_squared_error(test.targets, model.predict(test.inputs))}
    encode = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), ~categorical),
        (OneHotEncoder(handle_unknown="ignore"), categorical),
    )
    models = {
        "boosted trees": HistGradientBoostingClassifier(**trees),
        "logistic regression": make_pipeline(encode, LogisticRegression(max_iter=2000)),
    }
    scores = {}
    for name, model in models.items():
        model.fit(rows.inputs, rows.targets)
        if model_spec.task.metric == "auprc":
            ranking = model.predict_proba(test.inputs)[:, 1]
            scores[name] = average_precision_score(test.targets, ranking, sample_weight=test.weights)
            scores[f"{name}, unweighted"] = average_precision_score(test.targets, ranking)
        else:
            scores[name] = accuracy_score(test.targets, model.predict(test.inputs))
    return scores


def main():
    parser = arguments_for(__doc__, out="kinds")
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    out = arguments.out
    out.mkdir(parents=True, exist_ok=True)

    print_header("Data", "Metric", "edgenas", "Parameters", "Seconds", "Beside")
    for name, (source, data_options, options, seeds) in cases(arguments.data, out).items():
        if arguments.only and name not in arguments.only:
            continue
        flags = [word for key, value in data_options.items() for word in (f"--{key}", value)]
        results, others = [], []
        for seed in range(seeds):
            run = out / f"{name}-{seed}"
            results.append(result_of(run, "search", source, "--time", "3m", "--seed", seed, *flags, *options))
            loaded = load(source, DataOptions(seed=seed, **data_options), run)
            others.append(baselines(loaded))
            if name == "fraud":
                ranking = np.load(run / "test_predictions.npz")["outputs"][:, 1]
                others[-1]["edgenas, unweighted"] = average_precision_score(loaded.test.targets, ranking)
                others[-1]["edgenas F1"] = results[-1]["test_scores"]["f1"]
        unit, form = (1e10, ".3f") if name == "california" else (1, ".2%")
        print_row(
            name,
            results[0]["metric"],
            spread([result["test_score"] / unit for result in results], form),
            *(f"{np.mean([result[key] for result in results]):,.0f}" for key in ("params", "seconds")),
            "; ".join(f"{key} {spread([other[key] / unit for other in others], form)}" for key in others[0]),
        )


if __name__ == "__main__":
    main()
