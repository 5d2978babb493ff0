"""A hash table with linear probing, which maps the keys of lattice vertices to consecutive ids.

The low 16 bits of a key are the vertex's vertical position in the image, and the other bits are
pseudo-random. Each vertical position has its own segment of the table, so that a top-to-bottom
traversal of the image finds its slots in the CPU cache.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pathseg.utils.jit import kernel

SEGMENT_BITS = 16
_SLOTS_PER_KEY = 3
_BATCH_SIZE = 1024

VertexKeys = NDArray[np.uint64]
VertexIds = NDArray[np.uint32]


class HashTable(NamedTuple):
    slots: VertexIds  # 0 where empty
    segment_starts: NDArray[np.uint64]  # the first slot of each segment, then the end of the last
    keys: VertexKeys  # indexed by id; id 0 is unused


def create_hash_table(key_arrays: list[VertexKeys]) -> HashTable:
    """Create an empty table with the capacity for every key in `key_arrays`."""
    segment_sizes = np.zeros((1 << SEGMENT_BITS) + 1, np.uint64)
    for keys in key_arrays:
        _count_segment_slots(keys, segment_sizes)
    key_count = sum(len(keys) for keys in key_arrays)
    # A probe continues to the next empty slot; one extra slot per key keeps it within the table.
    return HashTable(
        slots=np.zeros(key_count * (_SLOTS_PER_KEY + 1) + 1, np.uint32),
        segment_starts=np.cumsum(segment_sizes, dtype=np.uint64),
        keys=np.zeros(key_count + 1, np.uint64),
    )


@kernel
def _count_segment_slots(keys: VertexKeys, segment_sizes: NDArray[np.uint64]) -> None:
    """Add the slots that `keys` need to `segment_sizes[segment + 1]`."""
    for key in keys:
        segment_sizes[np.uint32(np.uint16(key)) + np.uint32(1)] += _SLOTS_PER_KEY


@kernel
def _hash_key(segment_starts: NDArray[np.uint64], key: np.uint64) -> np.uint64:
    """Return the first slot to probe: the key's high 32 bits, scaled to its segment."""
    segment = np.uint64(np.uint16(key))
    shift = np.uint64(32)
    start = segment_starts[segment]
    stop = segment_starts[segment + np.uint64(1)]
    return start + ((key >> shift) * (stop - start) >> shift)


@kernel
def insert_keys(table: HashTable, new_keys: VertexKeys, next_id: int) -> tuple[VertexIds, int]:
    """Insert those of `new_keys` that are absent, with ids counting from `next_id`.

    Returns the id of each of `new_keys`, and the next unused id.
    """
    slots, segment_starts, keys = table
    ids = np.empty(len(new_keys), np.uint32)
    for index, key in enumerate(new_keys):
        slot = _hash_key(segment_starts, key)
        while slots[slot] != 0 and keys[slots[slot]] != key:
            slot += np.uint64(1)
        if slots[slot] == 0:
            slots[slot] = next_id
            keys[next_id] = key
            next_id += 1
        ids[index] = slots[slot]
    return ids, next_id


@kernel
def find_neighbours(
    table: HashTable, key_steps: VertexKeys, neighbours: VertexIds, id_range: tuple[int, int]
) -> None:
    """Look up the neighbours along each axis of the vertices in `range(*id_range)`.

    `neighbours` is a zero-initialised (axes, vertices, 2) array. It receives the ids of the
    vertices whose keys differ by plus and minus `key_steps[axis]`, and stays 0 where there is none.

    The CPU cannot predict whether a probe succeeds. A batch is therefore probed in branchless
    rounds, each of which keeps only the lookups that collided.
    """
    slots, segment_starts, keys = table
    pending_ids = np.empty(_BATCH_SIZE, np.uint32)
    pending_slots = np.empty(_BATCH_SIZE, np.uint64)
    for first_id in range(id_range[0], id_range[1], _BATCH_SIZE):
        batch_size = min(_BATCH_SIZE, id_range[1] - first_id)
        for axis, key_step in enumerate(key_steps):
            for index in range(batch_size):
                pending_ids[index] = first_id + index
                neighbour_key = keys[np.uint64(first_id + index)] + key_step
                pending_slots[index] = _hash_key(segment_starts, neighbour_key)
            pending_count = batch_size
            while pending_count:
                collision_count = np.uint64(0)
                for index in range(pending_count):
                    vertex = pending_ids[index]
                    slot = pending_slots[index]
                    occupant = slots[slot]
                    neighbours[axis, vertex, 0] = occupant
                    pending_ids[collision_count] = vertex
                    pending_slots[collision_count] = slot + np.uint64(1)
                    is_collision = (occupant != 0) & (keys[occupant] != keys[vertex] + key_step)
                    collision_count += np.uint64(is_collision)
                pending_count = int(np.int64(collision_count))
            for index in range(batch_size):
                vertex = np.uint32(first_id + index)
                neighbours[axis, neighbours[axis, vertex, 0], 1] = vertex
