import json
import subprocess
import sys
from itertools import product
from pathlib import Path

TOOL = Path(__file__).parents[2] / "tools" / "compare_strategies.py"


def test_regret_counts_only_unseen_feasible_candidates(tmp_path):
    rows = [
        f"{''.join(map(str, arch))},{sum(arch)},{n}" for n, arch in enumerate(product(range(3), repeat=3), 1)
    ]
    table, output_path = tmp_path / "table.csv", tmp_path / "out.json"
    table.write_text("\n".join(["arch,mean_acc,flops", *rows]))
    options = ["--seeds", "3", "--strategies", "random,hybrid-no-transformer", "--out", output_path]
    subprocess.run([sys.executable, TOOL, table, *options], check=True, capture_output=True)
    curves = json.loads(output_path.read_text())
    assert list(curves) == ["random", "hybrid-no-transformer"]
    for curve in curves.values():
        assert len(curve) == 150
        assert curve == sorted(curve, reverse=True)
        # 14 of the 27 candidates are feasible, so 14 trials must find the best of them.
        assert curve[0] > curve[13] == 0
