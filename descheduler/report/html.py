"""A plan or a capacity report as one self-contained page: no script, and nothing to fetch."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files

from descheduler.analysis.capacity import Capacity
from descheduler.report import capacity, text
from descheduler.report.rows import NodeRow, Report, Threshold
from descheduler.report.terminal import count, plain, some

_MOST_CARDS = 48  # above this many nodes, each group is drawn as a profile
_OPEN_ROWS = 40
_MOST_ROWS = 2000
_RESOURCES = {"cpu": "CPU", "memory": "Memory", "pods": "Pods"}


def plan_page(report: Report) -> str:
    return _page("Descheduler plan", _plan(report))


def capacity_page(report: Capacity) -> str:
    return _page("Descheduler capacity", _capacity(report))


def _page(title: str, body: Iterable[str]) -> str:
    style = files(__package__).joinpath("page.css").read_text()
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
    )
    content = "\n".join(body).encode("ascii", "xmlcharrefreplace").decode()
    head += f"<title>{title}</title><style>{style}</style>"
    return f'<!doctype html>\n<html lang="en"><head>{head}</head>\n<body>{content}</body></html>\n'


def _tag(name: str, content: str, css: str = "") -> str:
    """The one place where text enters the page."""
    opening = f'{name} class="{css}"' if css else name
    return f"<{opening}>{escape(plain(content))}</{name}>"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [
        "".join(_tag("th", cell) for cell in header),
        *("".join(_tag("td", c) for c in row) for row in rows[:_MOST_ROWS]),
    ]
    more = _tag("p", f"and {len(rows) - _MOST_ROWS:,} more; --output json lists them all", "soft") * (
        len(rows) > _MOST_ROWS
    )
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>{more}"


def _folded(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], most_open: int = _OPEN_ROWS) -> str:
    return f"<details{' open' * (len(rows) <= most_open)}>{_tag('summary', title)}{_table(header, rows)}</details>"


def _gauge(label: str, before: float, after: float, figure: str, marks: Iterable[Threshold] = ()) -> str:
    bars = "".join(
        f'<i class="{css}" style="width:{min(value, 100):.1f}%"></i>'
        for css, value in (("before", before), ("after", after))
    )
    lines = "".join(f'<b class="{mark.name}" style="left:{mark.percent:.1f}%"></b>' for mark in marks)
    track = f'<div class="track">{bars}{lines}</div>'
    return f'<div class="gauge">{_tag("span", label, "soft")}{track}{_tag("span", figure)}</div>'


def _legend(before: str, after: str, marks: Iterable[str] = ()) -> str:
    keys = [
        ('<i class="before"></i>', before),
        ('<i class="after"></i>', after),
        *((f'<b class="{m}"></b>', m) for m in marks),
    ]
    return "<p>" + "".join(f'<span class="key">{sign}{_tag("span", label)}</span>' for sign, label in keys) + "</p>"


def _plan(report: Report) -> Iterator[str]:
    yield _tag("h1", text.headline(report))
    yield _tag(
        "p",
        f"{report.cluster}, {count(len(report.nodes), 'node')}" + ". Dry run: nothing was changed." * report.dry_run,
        "soft",
    )
    yield from (_tag("p", warning, "warning") for warning in report.warnings)
    yield from (_tag("p", line) for line in (*report.notes, *text.group_lines(report)))
    if steered := text.steered_nodes(report):
        yield _tag("p", f"Tainted PreferNoSchedule while pods move: {some(steered, 50)}")
    yield from _nodes(report)
    yield _tag("h2", "Moves") * bool(report.evictions)
    for wave in sorted({row.wave for row in report.evictions}):
        rows = [text.eviction_cells(report, row)[1:] for row in report.evictions if row.wave == wave]
        yield _folded(f"Wave {wave}: {count(len(rows), 'pod')}", text.eviction_header(report)[1:], rows)
    yield _tag("h2", "Held back") * bool(report.skipped)
    for code, held in text.by_code(report).items():
        cells = [[f"{row.namespace}/{row.pod}", row.node, row.strategy, row.detail, row.remedy] for row in held]
        yield _folded(
            f"{code}: {count(text.pods_in(held), 'pod')}",
            ["Pod", "Node", "Strategy", "Why", "What would change it"],
            cells,
        )


def _nodes(report: Report) -> Iterator[str]:
    yield _tag("h2", "Nodes, by share of allocatable requested")
    yield _legend("before", "after", sorted({mark.name for mark in report.thresholds}, reverse=True))
    marks = {resource: [mark for mark in report.thresholds if mark.resource == resource] for resource in _RESOURCES}
    groups: dict[str, list[NodeRow]] = {}
    by_pool = len({node.zone for node in report.nodes}) < 2
    for node in report.nodes:
        kind, name = ("Pool", node.pool) if by_pool else ("Zone", node.zone)
        groups.setdefault(f"{kind} {name}" if name else "Nodes", []).append(node)
    for title, nodes in sorted(groups.items()):
        yield _tag("h3", f"{title}: {count(len(nodes), 'node')}")
        if len(report.nodes) <= _MOST_CARDS:
            yield f'<div class="cards">{"".join(_card(node, marks) for node in nodes)}</div>'
            continue
        yield f'<div class="profiles">{"".join(_profile(nodes, name, marks[name]) for name in _RESOURCES)}</div>'
        if changed := [
            [node.name, *(_change(node, name) for name in _RESOURCES)] for node in nodes if node.before != node.after
        ]:
            yield _folded(f"{count(len(changed), 'node')} changed", ["Node", *_RESOURCES.values()], changed, 0)


def _change(node: NodeRow, resource: str) -> str:
    before: float = getattr(node.before, resource)
    after: float = getattr(node.after, resource)
    return f"{before:.0f}%" + f" \N{RIGHTWARDS ARROW} {after:.0f}%" * (before != after)


def _card(node: NodeRow, marks: dict[str, list[Threshold]]) -> str:
    gauges = (
        _gauge(label, getattr(node.before, name), getattr(node.after, name), _change(node, name), marks[name])
        for name, label in _RESOURCES.items()
    )
    return f'<div class="card">{_tag("strong", node.name)} {_tag("span", node.pool, "soft")}{"".join(gauges)}</div>'


def _profile(nodes: list[NodeRow], resource: str, marks: list[Threshold]) -> str:
    def outline(when: str) -> str:
        values = sorted((min(getattr(getattr(node, when), resource), 100) for node in nodes), reverse=True)
        return " ".join(f"{x},{100 - value:.0f} {x + 1},{100 - value:.0f}" for x, value in enumerate(values))

    width = len(nodes)
    lines = "".join(
        f'<line class="{m.name}" x2="{width}" y1="{100 - m.percent:.1f}" y2="{100 - m.percent:.1f}"/>' for m in marks
    )
    shapes = f'<polygon class="before" points="0,100 {outline("before")} {width},100"/>'
    shapes += f'<polyline class="after" points="{outline("after")}"/>'
    caption = _tag("span", f"{_RESOURCES[resource]}, 0 to 100%, fullest node first", "soft")
    picture = f'<svg role="img" viewBox="0 0 {width} 100" preserveAspectRatio="none">{shapes}{lines}</svg>'
    return f'<div class="card">{caption}{picture}</div>'


def _capacity(report: Capacity) -> Iterator[str]:
    yield _tag("h1", capacity.headline(report))
    yield from (_tag("p", warning, "warning") for warning in report.warnings)
    yield _legend("now", "repacked")
    cards = []
    for pool in (*report.pools, report.merged):
        most = max(pool.nodes, pool.nodes_needed, 1)
        gauges = [
            _gauge(
                "Nodes",
                100 * pool.nodes / most,
                100 * pool.nodes_needed / most,
                f"{pool.nodes} \N{RIGHTWARDS ARROW} {pool.nodes_needed}",
            )
        ]
        for name in ("cpu", "memory"):
            now, packed = 100 - pool.slack_percent[name], 100 - pool.repacked_slack_percent[name]
            gauges.append(_gauge(_RESOURCES[name], now, packed, f"{now:.0f}% \N{RIGHTWARDS ARROW} {packed:.0f}%"))
        cards.append(f'<div class="card">{_tag("strong", capacity.title(pool))}{"".join(gauges)}</div>')
    yield f'<div class="cards">{"".join(cards)}</div>'
    for heading, header, rows in capacity.tables(report):
        yield _tag("h2", heading) + _table(header, rows)
    yield _tag("p", capacity.KEY, "soft")
