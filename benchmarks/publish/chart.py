"""Draws panels of bars as an SVG."""

from benchmarks.publish.figures import written

# Each has a contrast of over 4 to 1 against both white and GitHub's dark page.
OURS, GREY = "#1f78e0", "#757a80"
PANEL_WIDTH, LABEL_WIDTH, LONGEST_BAR, LINE = 360, 80, 200, 21


def _panel(title, bars):
    yield f'<text y="14" font-weight="bold">{title}</text>'
    for place, (label, rate) in enumerate(bars.items()):
        top, length = LINE * (place + 1) + 2, LONGEST_BAR * rate / max(bars.values())
        yield (
            f'<g fill="{GREY if place else OURS}"><text y="{top + 12}">{label}</text>'
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1f}" height="15"/>'
            f'<text x="{LABEL_WIDTH + length + 6:.1f}" y="{top + 12}">{written(rate)}</text></g>'
        )


def draw(bars_by_title):
    """A panel's bars are rates by label, and ours comes first."""
    panels, lines, top = list(bars_by_title.items()), [], 0
    for pair in (panels[at : at + 2] for at in range(0, len(panels), 2)):
        for column, (title, bars) in enumerate(pair):
            place = f'<g transform="translate({column * PANEL_WIDTH} {top})">'
            lines += [place, *_panel(title, bars), "</g>"]
        top += LINE * (max(len(bars) for _, bars in pair) + 1) + 16
    width, height = 2 * PANEL_WIDTH, top - 12
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="{GREY}">'
    )
    return "\n".join([start, *lines, "</svg>", ""])
