"""The figures as Markdown tables, and each target beside its figure."""

import fnmatch
import statistics


def median(runs, field="rate"):
    return statistics.median(run[field] for run in runs)


def best(results, pattern):
    """The highest rate among the cases whose names match, such as a peer's settings."""
    return max(median(results[name]) for name in fnmatch.filter(results, pattern) or [pattern])


def against(results, name, pattern):
    """A target's figure: one case's rate over the best of those that match."""
    return lambda: median(results[name]) / best(results, pattern)


def report(results, targets, unit):
    """Prints the tables, and returns whether every target was measured and met."""
    print(f"\n| case | {unit}/s, median | range | runs | cores busy |\n|---|---|---|---|---|")
    for name, runs in results.items():
        rates = [run["rate"] for run in runs]
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        cores = median(runs, "cores")
        print(f"| {name} | {median(runs):,.0f} | {spread} | {len(runs)} | {cores:.1f} |")
    return report_targets(targets)


def report_targets(targets):
    """A target is (what, a function that gives the figure, the bound, whether that is upper)."""
    print("\n| target | bound | measured | |\n|---|---|---|---|")
    verdicts = []
    for name, figure, bound, upper in targets:
        try:
            value = figure()
            shown, met = f"{value:.3f}", value <= bound if upper else value >= bound
            verdicts.append("met" if met else "missed")
        except KeyError:
            shown = ""
            verdicts.append("not run")
        print(f"| {name} | at {'most' if upper else 'least'} {bound} | {shown} | {verdicts[-1]} |")
    return set(verdicts) == {"met"}
