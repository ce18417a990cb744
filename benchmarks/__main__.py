"""Run the benchmarks and print their measurements as Markdown tables."""

import argparse
import importlib
import pkgutil

from threadpoolctl import threadpool_limits

import benchmarks


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help="benchmarks to run; all by default")
    parser.add_argument("--quick", action="store_true", help="smaller samples, for use while tuning")
    options = parser.parse_args()
    module_names = [
        module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name[0] != "_"
    ]
    for name in options.names or module_names:
        module = importlib.import_module(f"benchmarks.{name}")
        if hasattr(module, "run_benchmark"):
            print(f"\n## {name}\n\n| what | measured |\n|---|---|")
            with threadpool_limits(1):
                for measurement in module.run_benchmark(options.quick):
                    value = float(f"{measurement.value:.3g}")
                    print(f"| {measurement.label} | {value:,.10g} {measurement.unit} |", flush=True)


if __name__ == "__main__":
    main()
