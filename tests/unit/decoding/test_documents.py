"""How JSON is split and YAML is read: known answers, and properties over any input."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from descheduler.decoding.documents import documents, dump
from descheduler.decoding.jsonlist import MAX_DEPTH, Envelope, split


def words(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=14).map("".join)


TEXT = st.text('"\\{}[],: xé', max_size=12) | st.just("items")
JSON = st.recursive(
    st.none() | st.integers(-9, 9) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=12,
)


@given(
    st.lists(st.dictionaries(TEXT, JSON, max_size=3), max_size=4), JSON, st.sampled_from([None, 2]), st.integers(1, 200)
)
def test_a_list_splits_alike_in_chunks_of_any_size_and_never_when_cut_off(items, extra, indent, size):
    data = json.dumps({"before": extra, "items": items, "kind": "List"}, indent=indent, ensure_ascii=False).encode()
    *found, envelope = split(data[start : start + size] for start in range(0, len(data), size))
    assert list(map(json.loads, found)) == items
    assert isinstance(envelope, Envelope) and json.loads(envelope) == {"before": extra, "items": [], "kind": "List"}
    with pytest.raises(ValueError, match="cut off"):
        list(split([data[: max(len(data) - size, 1)]]))


@given(st.integers(0, 130), st.integers(1, 700))
def test_the_limit_of_nesting_is_exact_wherever_it_falls(padding, size):
    def items_of(depth):
        data = b'{"items":[{"a":%s%s%s}]}' % (b" " * padding, b"[" * (depth - 3), b"]" * (depth - 3))
        return list(split(data[start : start + size] for start in range(0, len(data), size)))

    assert len(items_of(MAX_DEPTH)) == 2
    with pytest.raises(ValueError, match="nested more than"):
        items_of(MAX_DEPTH + 1)


def test_yaml_scalars_are_read_as_go_reads_them():
    assert documents("[y, 'y', 1e3, 010, 08, 0x10, 1_000, 1:30, 2026-13-45, =, 50%, ~]") == [
        [True, "y", 1000, 8, 8, 16, 1000, "1:30", "2026-13-45", "=", "50%", None]
    ]


@given(st.dictionaries(st.sampled_from("abc"), words("y", "1e3", "08", "~", "0o1", "no", " ")))
def test_dumped_yaml_reads_back_the_same(value):
    assert documents(dump(value)) == [value]
