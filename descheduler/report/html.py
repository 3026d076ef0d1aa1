"""A plan or a capacity report as one page, from the templates beside this file."""

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from descheduler.analysis.capacity import Capacity
from descheduler.report import capacity, text, usage
from descheduler.report.rows import Report
from descheduler.report.terminal import count, plain, some


def plan_page(report: Report) -> str:
    waves: dict[int, list[list[str]]] = {}
    for row in sorted(report.evictions, key=lambda row: row.wave):
        waves.setdefault(row.wave, []).append(text.eviction_cells(report, row)[1:])
    held = {
        code: [[f"{row.namespace}/{row.pod}", row.node, row.strategy, row.detail, row.remedy] for row in rows]
        for code, rows in text.by_code(report).items()
    }
    return _render("plan.html", report=report, waves=waves, held=held, text=text, usage=usage)


def capacity_page(report: Capacity) -> str:
    return _render("capacity.html", report=report, text=capacity)


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("descheduler.report"),
        autoescape=True,
        finalize=_without_controls,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(count=count, some=some)
    page = environment.get_template(template).render(values)
    return page.encode("ascii", "xmlcharrefreplace").decode()  # the same whatever encoding a shell redirects it in


def _without_controls(value: object) -> object:
    """Escaping leaves characters that reorder the text around them."""
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value
