"""Writes Orbax's plain form with compressed chunks of any shape, without JAX."""

import itertools
import json

import numpy as np
import zstandard


def save_tree(folder, arrays, chunk_shape_of):
    """`arrays` has float32 arrays by their dotted names."""
    leaves = {}
    for name, array in arrays.items():
        chunk = list(chunk_shape_of(array.shape))
        about = {"zarr_format": 2, "shape": array.shape, "chunks": chunk, "dtype": "<f4", "order": "C"}
        (folder / name).mkdir(parents=True)
        (folder / name / ".zarray").write_text(json.dumps(about | {"compressor": {"id": "zstd"}}))
        for place in itertools.product(*(range(-(-n // size)) for n, size in zip(array.shape, chunk, strict=True))):
            part = array[tuple(slice(i * size, (i + 1) * size) for i, size in zip(place, chunk, strict=True))]
            whole = np.pad(part, [(0, size - n) for n, size in zip(part.shape, chunk, strict=True)])
            (folder / name / ".".join(map(str, place))).write_bytes(zstandard.compress(whole.tobytes(), 1))
        keys = [{"key": key, "key_type": 2} for key in name.split(".")]
        leaves[name] = {"key_metadata": keys, "value_metadata": {"value_type": "jax.Array"}}
    flags = {"use_ocdbt": False, "store_array_data_equal_to_fill_value": True}
    (folder / "_METADATA").write_text(json.dumps({"tree_metadata": leaves} | flags))
    return folder
