"""How many dense rows a pass takes at a time, for so many models that share it."""

CPU_BLOCK_BYTES = 2_000_000
DEVICE_BLOCK_BYTES = 256_000_000
DEVICE_OUTPUT_COPIES = 4
LEAST_BLOCK_ROWS = 256
SKIPPABLE_BLOCKS, ACCELERATOR_SKIPPABLE_BLOCKS, SHORT_BLOCK_ROWS = 32, 4, 512


def on_processor(theta_shape: tuple[int, int], outputs: int, models: int, itemsize: int) -> int:
    """A block should stay in cache for both of its products."""
    k, d = theta_shape
    return max(CPU_BLOCK_BYTES // ((d + models * k) * itemsize), _least(outputs, models))


def on_accelerator(features: int, outputs: int, models: int, itemsize: int) -> int:
    """Only large blocks keep it busy, and in those, what a loss makes of the outputs counts too."""
    cells = features + DEVICE_OUTPUT_COPIES * outputs
    return max(DEVICE_BLOCK_BYTES // (cells * itemsize), _least(outputs, models))


def in_buffer(best: int, least: int, capacity: int, is_accelerated: bool) -> int:
    """A power of two, small enough that a pass can skip most of a buffer's padding.

    Of the last block that a pass takes, all but one row may be padding. So a buffer is cut into
    `SKIPPABLE_BLOCKS`, unless they would be shorter than a third of it and than `SHORT_BLOCK_ROWS`.
    """
    blocks = ACCELERATOR_SKIPPABLE_BLOCKS if is_accelerated else SKIPPABLE_BLOCKS
    rows = min(best, max(capacity // blocks, min(SHORT_BLOCK_ROWS, capacity // 3)))
    return min(2 ** (max(rows, least).bit_length() - 1), capacity)


def _least(outputs: int, models: int) -> int:
    """With many outputs, a shorter block would spend its time on reading and writing θ."""
    return max(LEAST_BLOCK_ROWS, min(16 * outputs, 2048) // models)
