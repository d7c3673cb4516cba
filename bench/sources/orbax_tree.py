"""Has Orbax save 16 matrices of normal noise from a mesh of 8 devices: orbax_tree.py FOLDER BYTES.

The chunks also go into FOLDER-chunks, as files for zstd. With one more word, it restores FOLDER instead.
"""

import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import tensorstore
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.config.update("jax_num_cpu_devices", 8)
folder, size = Path(sys.argv[1]).resolve(), int(sys.argv[2])
sharding = NamedSharding(Mesh(np.array(jax.devices()).reshape(4, 2), ["fsdp", "tp"]), PartitionSpec("fsdp", "tp"))
shape, names = (size // 16 // 4 // 4096, 4096), [f"w{number}" for number in range(16)]

with ocp.StandardCheckpointer() as checkpointer:
    if len(sys.argv) > 3:
        wanted = {name: jax.ShapeDtypeStruct(shape, np.float32, sharding=sharding) for name in names}
        jax.block_until_ready(checkpointer.restore(folder, wanted) if sys.argv[3] == "restore" else None)
        raise SystemExit
    chance = np.random.default_rng(0)
    arrays = {name: jax.device_put(chance.standard_normal(shape, np.float32), sharding) for name in names}
    checkpointer.save(folder, arrays)

chunks = folder.with_name(f"{folder.name}-chunks")
chunks.mkdir()
store = tensorstore.KvStore.open({"driver": "ocdbt", "base": f"file://{folder}/"}).result()
for number, key in enumerate(key for key in store.list().result() if not key.endswith(b".zarray")):
    (chunks / f"{number}.zst").write_bytes(store.read(key).result().value)
