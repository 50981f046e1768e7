import collections
import dataclasses

from torchdali.core.tree import map_leaves

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    value: object


def build(leaf):
    return [Pair(leaf, "a"), collections.OrderedDict(key=(Record([leaf]), 1.5))]


def test_leaves_change_in_a_copy_with_the_same_types():
    original = build(1j)
    changed = map_leaves(original, complex, lambda leaf: 2 * leaf)
    assert repr(changed) == repr(build(2j))
    assert original == build(1j)


def test_a_structure_without_such_leaves_is_not_copied():
    original = build(1)
    assert map_leaves(original, complex, abs) is original
