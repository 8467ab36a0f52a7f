"""Searches at a half and a third of ResNet-8's latency on CIFAR-10, beside known networks given as long.

--plot adds narrower and wider ResNets and MobileNetV2s, and draws accuracy against latency.
"""

from pathlib import Path

from common import arguments_for, print_header, print_row, result_of

from edgenas.architecture.references import reference
from edgenas.specs import ImageSpec

CIFAR = ImageSpec(32, 32, 3, (), (), (32, 32))
SCALED = {"ResNet-8": ("resnet8", (0.25, 0.5, 1)), "MobileNetV2": ("mobilenetv2", (0.1, 0.25))}


def plot(families, seconds, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for family, results in families.items():
        points = sorted((result["latency_ms"], 100 * result["test_score"]) for result in results.values())
        axes.plot(*zip(*points, strict=True), "o-", label=family)
    axes.set(
        xscale="log", xlabel="Latency, ms", ylabel="Test accuracy, %", title=f"CIFAR-10, {seconds} s each"
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:e}"[0] in "25" else "")
    axes.grid(which="both", alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=120)


def main():
    parser = arguments_for(__doc__, out="hand")
    parser.add_argument("--seconds", type=int, default=1200, help="for each run")
    parser.add_argument("--divisors", type=float, nargs="+", default=[2, 3], help="of ResNet-8's latency")
    parser.add_argument("--plot", type=Path, metavar="FILE.png")
    arguments = parser.parse_args()

    def run(name, command, option):
        out, source = arguments.out / f"{name}-{arguments.seconds}s", arguments.data / "cifar10.npz"
        return result_of(out, command, source, f"--time={arguments.seconds}s", option)

    families = {
        family: {
            f"at width {width:g}": run(
                f"{name}-{width:g}", "train", f"--arch={reference(name, CIFAR, width)}"
            )
            for width in widths
        }
        for family, (name, widths) in (SCALED if arguments.plot else {"ResNet-8": ("resnet8", [1])}).items()
    }
    latency = families["ResNet-8"]["at width 1"]["latency_ms"]
    families["edgenas"] = {
        f"at 1/{divisor:g}": run(f"over-{divisor:g}", "search", f"--max-latency={latency / divisor}ms")
        for divisor in arguments.divisors
    }
    print_header("Network", "Test accuracy", "Latency, ms", "Parameters", "Epochs")
    for family, results in families.items():
        for name, result in results.items():
            score, epochs = f"{result['test_score']:.2%}", f"{result['final_epochs']:.0f}"
            print_row(
                f"{family} {name}", score, f"{result['latency_ms']:.3f}", f"{result['params']:,}", epochs
            )
    if arguments.plot:
        plot(families, arguments.seconds, arguments.plot)


if __name__ == "__main__":
    main()
