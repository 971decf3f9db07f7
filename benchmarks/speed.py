"""Time models through every interface, in yardsticks and against their backbones alone."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from measuring import Cost, run_python
from yardstick import yardstick

IMPORTS = "importing torch, timm and open_clip"
RATIOS = {
    "segment": "map",
    "20-targets": "query",
    "20-targets-apart": "query",
    "5-shots": "query",
    "50-shots": "query",
    "24-megapixels": "query",
    "first-result": IMPORTS,
    "evaluation": "backbones",
    "evaluation-whole": "backbones",
}


def time_model(name: str, chosen: list[str], options: dict[str, Any]) -> dict[str, Cost]:
    from cases import Cases

    with tempfile.TemporaryDirectory() as scratch:
        cases = Cases(name, Path(scratch), **options)
        print(f"`{name}`: {cases.model.device}, {cases.model.compute_dtype}", flush=True)
        known = cases.by_name()
        if unknown := set(chosen) - known.keys():
            raise ValueError(f"No case is called {unknown.pop()}: choose from {', '.join(known)}.")
        wanted = {"backbones", *(chosen or known)}
        return {case: cost for case, run in known.items() if case in wanted and (cost := run())}


def start_up(*arguments: str) -> float:
    return min(run_python(*arguments).seconds for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=["base", "fast", "large", "pgma-rn50", "protoformer-rn50"]
    )
    parser.add_argument("--cases", nargs="+", default=[], help="by default all")
    parser.add_argument("--photos", type=int, default=200, dest="count", help="for `segment`")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-text", action="store_false", dest="text")
    parser.add_argument("--compile", action="store_true", dest="compiled")
    parser.add_argument("--device")
    parser.add_argument("--precision", default="auto")
    options = vars(parser.parse_args())
    names, chosen = options.pop("models"), options.pop("cases")

    before, references = yardstick(), {}
    if "first-result" in chosen or not chosen:
        references[IMPORTS] = start_up("-c", "import torch, timm, open_clip")
        helping = start_up("-m", "pgma", "--help") / start_up("-c", "import torch")
        print(f"`pgma --help` takes {helping:.2f} times as long as importing torch")
    costs = {}
    for name in names:
        # A new process for each model, so that none inherits another's memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            costs[name] = pool.submit(time_model, name, chosen, options).result()
    unit = min(before, yardstick())

    print(f"A yardstick is {1000 * unit:.0f} ms\n")
    print("| Model | Work | A second | Yardsticks | Times its backbones | Peak GB | |")
    print("|---" * 7 + "|")
    for name, own in costs.items():
        times = references | {case: cost.seconds for case, cost in own.items()}
        for case, (taken, memory) in own.items():
            against = RATIOS.get(case)
            ratio = f"{taken / times[against]:.2f} times {against}" if against in times else ""
            figures = (1 / taken, taken / unit, taken / times["backbones"], memory)
            print(f"| `{name}` | {case} |", *(f"{x:.2f} |" for x in figures), ratio, "|")


if __name__ == "__main__":
    main()
