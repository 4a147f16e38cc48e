"""These functions find the block of an array that a rank holds. The tracer follows them too."""

Mesh = tuple[int, ...]
TensorMap = tuple[int | None, ...]
Split = tuple[Mesh, TensorMap]


def coordinates(mesh: Mesh, rank: int) -> tuple[int, ...]:
    """Return the rank's place in the mesh, which the ranks fill in C order."""
    found: tuple[int, ...] = ()
    for parts in mesh[::-1]:
        found, rank = (rank % parts, *found), rank // parts
    return found


def block_of(
    shape: tuple[int, ...], mesh: Mesh, tensor_map: TensorMap, rank: int
) -> tuple[slice, ...]:
    """Return the slices of an array that a rank holds, cut as by `np.array_split`."""
    place, block = coordinates(mesh, rank), []
    for length, axis in zip(shape, tensor_map, strict=True):
        parts, number = (1, 0) if axis is None else (mesh[axis], place[axis])
        least, rest = length // parts, length % parts
        start = number * least + min(number, rest)
        block.append(slice(start, start + least + (1 if number < rest else 0)))
    return tuple(block)


def shape_of(block: tuple[slice, ...]) -> tuple[int, ...]:
    return tuple([part.stop - part.start for part in block])
