"""Damaged copies of good input, for the property tests."""

import copy

from hypothesis import strategies as st

ODD_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=6)
    | st.sampled_from(["1h", "20%", "Pod", "DefaultEvictor"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["name", "args", "enabled", "cpu", "kind", "items", "params"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


def _slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


@st.composite
def with_odd_values(draw, document):
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 3))):
        slots = list(_slots(document))
        parent, key = slots[draw(st.integers(0, len(slots) - 1))]
        parent[key] = draw(ODD_VALUES)
    return document


@st.composite
def with_odd_bytes(draw, data):
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        patch = draw(
            st.binary(max_size=3)
            | st.sampled_from([b"\n", b"&a ", b"*a", b"<<: ", b"{", b"]", b'"', b"- ", b"\n---\n", b"!!x ", b"? "])
        )
        data = data[:at] + patch + data[at + draw(st.integers(0, 12)) :]
    return data
