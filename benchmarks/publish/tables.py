"""Writes a run as a Markdown table, with a line on its machine."""

from benchmarks.publish.figures import written
from benchmarks.report import median


def _machine(run):
    own = run.machine
    versions = ", ".join(f"{name} {version}" for name, version in own["versions"].items())
    return f"One {own['gpu']} and {own['cores']} cores ({own['cpu']}), with {versions}."


def _row(run, case, title, variants, peers):
    ours = run.best(case, "torchdali")
    rate, rates = median(ours), [one["rate"] for one in ours]
    cells = [title, written(rate), f"{written(min(rates))} to {written(max(rates))}"]
    cells.append(f"{median(ours, 'cores'):.1f}")
    cells += [written(run.rate(case, variant)) for variant in variants.values()]
    theirs = [run.rate(case, peer) for peer in peers.values()]
    cells += [
        "" if not one else f"**{written(one)}**" if one > rate else written(one) for one in theirs
    ]
    fastest = max(filter(None, theirs), default=None)
    return [*cells, f"{rate / fastest:.{2 if rate < 2 * fastest else 1}f}" if fastest else ""]


def table(run, titles, peers, variants):
    """`titles` are by case. The other two map a column's heading to a pattern of loaders."""
    header = ["", "torchdali", "range", "cores", *variants, *peers, "ratio"]
    rows = [header, ["---"] + ["--:"] * (len(header) - 1)]
    for case, title in titles.items():
        if run.best(case, "torchdali"):
            rows.append(_row(run, case, title, variants, peers))
    return "\n".join([_machine(run), "", *(f"| {' | '.join(row)} |" for row in rows)])
