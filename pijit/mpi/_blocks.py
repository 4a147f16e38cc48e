"""Which block of an array each rank of a mesh holds. The tracer follows this code too."""

Mesh = tuple[int, ...]
TensorMap = tuple[int | None, ...]


def coordinates(mesh: Mesh, rank: int) -> tuple[int, ...]:
    """Ranks fill the mesh in C order."""
    found: tuple[int, ...] = ()
    for parts in mesh[::-1]:
        found, rank = (rank % parts, *found), rank // parts
    return found


def block_of(
    shape: tuple[int, ...], mesh: Mesh, tensor_map: TensorMap, rank: int
) -> tuple[slice, ...]:
    """As in `np.array_split`, the first blocks along an axis take what is left over."""
    place, block = coordinates(mesh, rank), []
    for length, axis in zip(shape, tensor_map, strict=True):
        parts, number = (1, 0) if axis is None else (mesh[axis], place[axis])
        least, rest = length // parts, length % parts
        start = number * least + min(number, rest)
        block.append(slice(start, start + least + (1 if number < rest else 0)))
    return tuple(block)


def shape_of(block: tuple[slice, ...]) -> tuple[int, ...]:
    return tuple([part.stop - part.start for part in block])
