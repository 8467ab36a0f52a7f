"""Compares --warm-start, in a third of the time, with a fresh search on the same test rows.

More data: the earlier run had half of the training rows and, if there are classes, lacked the last one.
Tighter budget: the earlier run is the fresh search, and the budget is a third of its model's parameters.
"""

import numpy as np
import pandas as pd
from common import arguments_for, print_header, print_row, result_of

SETS = {
    "cifar10.npz": [],
    "har.npz": [],
    "flowers": [],
    "california_housing.csv": ["--label", "median_house_value"],
}


def write_versions(source, directory):
    """Return the earlier data, all training data, and the options that give both the same test rows."""
    earlier, full, test = (directory / f"{name}{source.suffix}" for name in ("earlier", "full", "test"))
    directory.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    if source.suffix == ".csv":
        frame = pd.read_csv(source).sample(frac=1, random_state=0)
        training = frame[len(frame) // 5 :]
        for path, rows in ((test, frame[: len(frame) // 5]), (full, training), (earlier, training[::2])):
            rows.to_csv(path, index=False)
        return (earlier, "--test", test), (full, "--test", test)
    if source.suffix == ".npz":
        arrays = dict(np.load(source))
        last_class, kept = arrays["y_train"].max(), {}
        for part, fraction in (("train", 0.5), ("test", 1)):
            is_kept = (arrays[f"y_{part}"] != last_class) & (rng.random(len(arrays[f"y_{part}"])) < fraction)
            kept |= {name: values[is_kept] for name, values in arrays.items() if name.endswith(part)}
        np.savez(earlier, **arrays | kept)
        return (earlier,), (source,)
    files = sorted(source.glob("*/*"))
    for file, draw in zip(files, rng.random(len(files)), strict=True):
        is_earlier = draw < 0.6 and file.parent != files[-1].parent
        for root in (full, earlier)[: 1 + is_earlier]:
            link = root / ("test" if draw < 0.2 else "train") / file.parent.name / file.name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.symlink_to(file.resolve())
    return (earlier,), (full,)


def main():
    parser = arguments_for(__doc__, out="warm-start")
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=list(SETS))
    parser.add_argument("--seconds", type=float, default=45, help="the time of a fresh search")
    arguments = parser.parse_args()
    print_header("Data", "Change", "Metric", "Fresh search", "Seconds", "Warm start", "Seconds")
    for name in arguments.sets:
        directory = arguments.out / name
        earlier, full = write_versions(arguments.data / name, directory)

        def search(run_name, data, *options, name=name, directory=directory):
            seconds = arguments.seconds / (3 if "--warm-start" in options else 1)
            return result_of(
                directory / run_name, "search", *data, *SETS[name], "--time", f"{seconds}s", *options
            )

        search("earlier-run", earlier)
        fresh = search("fresh", full)
        budget = ("--max-params", fresh["params"] // 3)
        comparisons = {
            "More data": (fresh, search("warm", full, "--warm-start", directory / "earlier-run")),
            "Tighter budget": (
                search("fresh-tight", full, *budget),
                search("warm-tight", full, *budget, "--warm-start", directory / "fresh"),
            ),
        }
        for change, results in comparisons.items():
            cells = [cell for each in results for cell in (f"{each['test_score']:.4g}", each["seconds"])]
            print_row(name, change, fresh["metric"], *cells)


if __name__ == "__main__":
    main()
