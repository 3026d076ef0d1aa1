"""The reference has each flag, policy key, chart value, code and metric of the code, with its default, and no other."""

import argparse
import re
from fnmatch import fnmatch
from pathlib import Path

import msgspec
import pytest
import yaml

from descheduler import Code, api
from descheduler.cli.flags import COMMANDS, IGNORED_FLAGS, IGNORED_SWITCHES, RUN, parser_for
from descheduler.execution.record import HoldEnd, Outcome
from descheduler.planning.config.drains import Drains
from descheduler.planning.config.evictor import DefaultEvictor
from descheduler.planning.config.settings import Pacing, Placement, Prices, Settings
from descheduler.policy.binding import keys_of
from descheduler.policy.plugins import Plugins
from descheduler.report.rows import REPLANNED
from descheduler.service.telemetry import metrics

CHART = Path("charts/descheduler")


def section(page, heading=None):
    """The text under the heading, with that of its subheadings."""
    text = Path("docs", f"{page}.md").read_text()
    marks, title = re.search(rf"^(#+) ({heading or '.*'})$", text, re.M).groups()
    return re.split(rf"^#{{1,{len(marks)}}} ", text.partition(f"{marks} {title}\n")[2], flags=re.M)[0]


def quoted(text):
    return re.findall(r"`([^`]+)`", text)


def rows(text, first_column):
    """Each name in that column of the text's tables, with its row's cells by their headings."""
    found = {}
    for table in re.findall(rf"^\| {first_column}.*\n(?:\|.*\n)+", text, re.M):
        header, _, *lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        found |= {name: dict(zip(header, cells, strict=True)) for cells in lines for name in quoted(cells[0])}
    return found


def stated_defaults(table):
    """A default in backticks is exact. A row with several gives one for each of its names."""
    stated = {}
    for name, row in table.items():
        names, defaults = quoted(next(iter(row.values()))), quoted(row.get("Default", ""))
        if defaults and row["Default"].startswith("`"):
            stated[name] = defaults[names.index(name) if len(defaults) > 1 else 0]
    return stated


def as_written(value):
    return str(value).lower() if isinstance(value, bool) else str(value)


def shown_flags():
    actions = (action for command in (RUN, *COMMANDS) for action in parser_for(command)._actions)
    return {name: each for each in actions if each.help != argparse.SUPPRESS for name in each.option_strings}


def test_flags():
    page, flags = section("commands"), shown_flags()
    table, mentioned = rows(page, "Flag"), {text.split()[0] for text in quoted(page)}
    assert table.keys() <= flags.keys() and flags.keys() - mentioned == {"-h"}
    stated = stated_defaults(table)
    assert stated == {name: as_written(flags[name].default) for name in stated} and "--traffic-grace" in stated


def test_flags_without_effect():
    listed = quoted(section("differences").rpartition("These flags")[2])
    ignored = [f"--{name}" for name in IGNORED_FLAGS + IGNORED_SWITCHES]
    assert [flag for flag in ignored if not any(fnmatch(flag, each) for each in listed)] == []
    assert [each for each in listed if not any(fnmatch(flag, each) for flag in ignored)] == []


def assert_defaults(table, struct):
    defaults = {field.encode_name: field.default for field in msgspec.structs.fields(struct)}
    assert table.keys() <= defaults.keys()
    plain = {key: value for key, value in defaults.items() if key in table and isinstance(value, int | str)}
    stated = stated_defaults(table)
    if any("Default" in row for row in table.values()):
        assert stated == {key: as_written(value) for key, value in plain.items() if value != ""}


@pytest.mark.parametrize(
    ("heading", "block"), [("placement", Placement), ("pacing", Pacing), ("drains", Drains), ("prices", Prices)]
)
def test_the_keys_of_each_block(heading, block):
    table = rows(section("policy", heading), "Key")
    assert table.keys() == set(keys_of(block))
    assert_defaults(table, block)


def test_the_keys_at_the_top_level_and_of_the_evictor():
    top = rows(section("policy", "Top level"), "Key").keys() | {"placement", "pacing", "drains", "prices"}
    assert top == {*keys_of(Settings), "profiles", "metricsProviders"}
    text = section("policy", "DefaultEvictor")
    switches = {name for row in rows(text, "Protection").values() for name in quoted(row["Older switch"])}
    assert rows(text, "Argument").keys() | switches == set(keys_of(DefaultEvictor))


@pytest.mark.parametrize(("name", "strategy"), Plugins().items())
def test_the_arguments_of_each_strategy(name, strategy):
    text, shared = section("strategies", name), section("strategies").partition("\n## ")[0]
    assert [key for key in keys_of(strategy) if not re.search(rf"`{key}\b", text + shared)] == []
    assert_defaults(rows(text, "Argument"), strategy)


@pytest.mark.parametrize(("column", "names"), [("Code", Code), ("Outcome", [*Outcome, REPLANNED]), ("End", HoldEnd)])
def test_codes_outcomes_and_ends(column, names):
    assert rows(section("reports"), column).keys() == set(names)


def test_chart_values():
    text = (CHART / "values.yaml").read_text()
    values, table = yaml.safe_load(text), rows(section("chart"), "Value")
    stated = stated_defaults(table)
    for name in table:
        value = values
        for key in name.split("."):
            value = value[key]
        assert stated.get(name) == (None if value in (None, "", [], {}) else as_written(value)), name
    templates = "".join(path.read_text() for path in (CHART / "templates").iterdir())
    # The first two cause a warning, and the last is where a template keeps its own result.
    used = set(re.findall(r"\.Values\.(\w+)", templates)) - {"profiles", "strategies", "renderedCertificate"}
    assert [name for name in sorted(used) if not re.search(rf"\b{name}\b", text)] == []
    assert [name for name in values if not re.search(rf"\b{name}\b", templates)] == []


def test_metrics_and_their_labels():
    collectors = metrics.Metrics()._registry._names_to_collectors
    served = {each._name + "_total" * (each._type == "counter"): each._labelnames for each in collectors.values()}
    table = {f"descheduler_{name}": row["Labels"] for name, row in rows(section("monitoring"), "Metric").items()}
    assert table.keys() == served.keys()
    own = {name: tuple(quoted(labels)) for name, labels in table.items() if labels != "as in Go"}
    assert own == {name: served[name] for name in own}


@pytest.mark.parametrize(("page", "column"), [("monitoring", "Alert"), ("on-call", r"\[Alert")])
def test_alerts(page, column):
    alerts = re.findall(r"- alert: (\w+)", (CHART / "templates/monitoring.yaml").read_text())
    assert rows(section(page), column).keys() == set(alerts)


def test_each_name_of_the_plugin_api_is_described():
    text = Path("docs/plugins.md").read_text()
    assert [name for name in api.__all__ if not re.search(rf"\b{name}\b", text)] == []
