"""Draws the README's chart from the table in docs/performance.md that compares the engines.

Run from the top of the source: python3 -m bench.chart > docs/peers.svg
"""

from pathlib import Path

ENGINES = {"kvserved": "#2f81d6", "llama.cpp": "#afb8c1", "ik_llama.cpp": "#6e7781"}
WIDTH, TOP, ROW, BAR, LONGEST = 880, 92, 62, 15, 190
PHASES = {"Prefill": 230, "Decode": 560}


def read_rows() -> list[list[str]]:
    page = (Path(__file__).parent.parent / "docs/performance.md").read_text()
    table = page[page.index("| Model | In, out, streams |") :].split("\n\n")[0]
    return [line.strip("| ").split(" | ") for line in table.splitlines()[2:]]


def text(x: float, y: float, words: str, bold: bool = False) -> None:
    weight = ' font-weight="bold"' if bold else ""
    print(f'<text x="{x:.0f}" y="{y:.0f}"{weight}>{words}</text>')


def bar(x: float, y: float, width: float, colour: str) -> None:
    print(f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 2}" fill="{colour}"/>')


def draw_phase(x: int, y: int, cells: list[str]) -> None:
    *rates, ratio = cells
    for i, (rate, colour) in enumerate(zip(rates, ENGINES.values(), strict=True)):
        width = LONGEST * float(rate) / max(map(float, rates))
        bar(x, y + i * BAR, width, colour)
        text(x + width + 6, y + i * BAR + 11, rate)
    text(x + LONGEST + 50, y + 11, ratio.strip("*") + "x", bold=True)


def main() -> None:
    rows = read_rows()
    size = f'width="{WIDTH}" height="{TOP + ROW * len(rows)}"'
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-size="13" font-family="sans-serif">'
    )
    print('<rect width="100%" height="100%" rx="8" fill="#fff"/>')
    text(24, 30, "Tokens a second on two cores, and the ratio to the faster peer", bold=True)
    for i, (name, colour) in enumerate(ENGINES.items()):
        bar(24 + 120 * i, 41, BAR - 2, colour)
        text(43 + 120 * i, 52, name)
    for name, x in PHASES.items():
        text(x, TOP - 10, name, bold=True)
    for i, (model, work, *cells) in enumerate(rows):
        y = TOP + ROW * i
        text(24, y + 15, model, bold=True)
        text(24, y + 33, "{} in, {} out, {} at once".format(*work.split(", ")))
        for j, x in enumerate(PHASES.values()):
            draw_phase(x, y, cells[4 * j : 4 * j + 4])
    print("</svg>")


if __name__ == "__main__":
    main()
