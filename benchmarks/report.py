"""The figures as Markdown tables, and each target beside its figure."""

import statistics


def _median(runs, field="rate"):
    return statistics.median(run[field] for run in runs)


def _targets(results):
    """(what, a function that gives the figure, the bound, whether it is an upper one)."""

    def rate(name):
        """A name that ends in DALI stands for its best setting."""
        settings = [key for key in results if name.endswith("DALI") and key.startswith(name)]
        return max(_median(results[key]) for key in settings or [name])

    def ratio(name, other):
        return lambda: rate(name) / rate(other)

    def memory(index):
        return results["folder"][index]["megabytes"]

    yield "folder / bare nvJPEG", ratio("folder", "bare nvJPEG"), 0.9, False
    yield "folder / DALI", ratio("folder", "DALI"), 1, False
    yield "folder / torch", ratio("folder", "torch, steady"), 9, False
    yield "cores busy", lambda: _median(results["folder"], "cores"), 2, True
    for model, bound in (("resnet50", 0.97), ("resnet18", 0.75)):
        figure = ratio(f"{model}, torchdali", f"{model}, on the GPU")
        yield f"{model} / data on the GPU", figure, bound, False
    yield "resnet18 / DALI", ratio("resnet18, torchdali", "resnet18, DALI"), 1, False
    yield "MB beyond the batches, peak", lambda: memory(-1), 1000, True
    yield "MB gained after the first epoch", lambda: memory(-1) - memory(0), 50, True
    yield "defer / folder", ratio("defer", "folder"), 0.8, False
    yield "no GPU / torch", ratio("no GPU", "torch, no GPU"), 1, False
    for place in ("first", "middle", "last"):
        yield f"lambda {place} / torch", ratio(f"lambda {place}", "torch"), 1, False


def report(results):
    """Prints the tables, and returns whether every target was measured and met."""
    print("\n| case | images/s, median | range | runs | cores busy |\n|---|---|---|---|---|")
    for name, runs in results.items():
        rates = [run["rate"] for run in runs]
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        cores = _median(runs, "cores")
        print(f"| {name} | {_median(runs):,.0f} | {spread} | {len(runs)} | {cores:.1f} |")

    print("\n| target | bound | measured | |\n|---|---|---|---|")
    verdicts = []
    for name, figure, bound, upper in _targets(results):
        try:
            value = figure()
            shown, met = f"{value:.3f}", value <= bound if upper else value >= bound
            verdicts.append("met" if met else "missed")
        except KeyError:
            shown = ""
            verdicts.append("not run")
        print(f"| {name} | at {'most' if upper else 'least'} {bound} | {shown} | {verdicts[-1]} |")
    return set(verdicts) == {"met"}
