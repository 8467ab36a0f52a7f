"""Twenty short searches whose shipped files are measured again, and what int8 costs."""

from itertools import product

from common import arguments_for, edgenas, plain_latency_ms, print_header, print_row, result_of

from edgenas.units import BYTES, COUNT, MILLISECONDS

# For each set: its options, and a loose and a tight latency budget.
SETS = {
    "cifar10.npz": ([], "60us", "25us"),
    "fashion_mnist.npz": ([], "40us", "20us"),
    "har.npz": ([], "20us", "12us"),
    "fsdd": ([], "80us", "55us"),
    "bank.csv": (["--label", "y"], "20us", "13us"),
}
INT8 = {
    "cifar10.npz": ("conv(16,pool=max) conv(32,pool=max) conv(64) conv(64,pool=max) conv(64) gap", 3),
    "har.npz": ("conv(48,k=5,s=2) conv(64,k=5,s=2) conv(128,s=2) conv(160,s=2) gap", 15),
}


def check_budgets(data, out, seconds):
    print_header("Data", "Budgets", "Measured again", "Largest share of a budget", "Seconds")
    for (name, (options, loose, tight)), case in product(SETS.items(), range(4)):
        budgets = [
            {"latency": tight},
            {"latency": loose, "params": "5k"},
            {"size": "30KB", "macs": "3M"},
            {"size": "25KB", "ram": "150KB" if name == "fsdd" else "16KB"},
        ][case]
        run = out / f"{name}-{case}"
        flags = [f"--max-{key}={value}" for key, value in budgets.items()] + ["--int8"] * (case == 3)
        result = result_of(run, "search", data / name, "--time", f"{seconds}s", *options, *flags)
        measured = {
            "latency": (MILLISECONDS, plain_latency_ms(run) if "latency" in budgets else None),
            "size": (BYTES, (run / "model.onnx").stat().st_size),
            "ram": (BYTES, result["ram_bytes"]),
            "params": (COUNT, result["params"]),
            "macs": (COUNT, result["macs"]),
        }
        found = [(*measured[key], limit) for key, limit in budgets.items()]
        fraction = max(value / quantity.parse(limit) for quantity, value, limit in found)
        shown = ", ".join(quantity.format_value(value) for quantity, value, _ in found)
        print_row(name, " ".join(flags), shown, f"{fraction:.0%}", result["seconds"])


def check_int8(data, out):
    print_header("Data", "Parameters", "fp32", "int8", "Smaller by", "int8 latency over fp32")
    for name, (arch, epochs) in INT8.items():
        run = out / f"{name}-int8"
        result = result_of(run, "train", data / name, "--arch", arch, "--epochs", epochs, "--int8")
        edgenas("verify", run)
        fp32, int8 = result["variants"]["fp32"], result["variants"]["int8"]
        ratios = fp32["size_bytes"] / int8["size_bytes"], int8["latency_ms"] / fp32["latency_ms"]
        print_row(
            name,
            f"{result['params']:,}",
            *(f"{v['test_score']:.2%}" for v in (fp32, int8)),
            *(f"{r:.2f}x" for r in ratios),
        )


def main():
    parser = arguments_for(__doc__, out="budgets")
    parser.add_argument("--seconds", type=int, default=15)
    arguments = parser.parse_args()
    check_budgets(arguments.data, arguments.out, arguments.seconds)
    print()
    check_int8(arguments.data, arguments.out)


if __name__ == "__main__":
    main()
