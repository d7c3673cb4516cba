"""Changes checkpoints that the frameworks wrote, without loading them."""

import io
import json
import pickle
import re
import struct
import zipfile
import zlib
from dataclasses import dataclass

import torch
from torch.distributed.checkpoint import metadata
from torch.distributed.checkpoint.filesystem import _StorageInfo

PLANTED = torch.arange(7.0) + 0.123


@dataclass
class Storage:
    header: int
    start: int
    size: int
    entry: int


def storages_in(data):
    """The uncompressed tensors of all the torch.save archives that lie in a file."""
    found = []
    for header in re.finditer(rb"PK\x03\x04.{22}(..)(..)([^/\0]*/data/\d+)", data, re.DOTALL):
        name_size, extra_size = struct.unpack("<HH", header[1] + header[2])
        name, start = header[3][:name_size], header.start(3) + name_size + extra_size
        listed = re.compile(rb"PK\x01\x02.{24}" + re.escape(header[1]) + b".{16}" + re.escape(name), re.DOTALL)
        if entry := listed.search(data, start):
            crc, size = struct.unpack_from("<II", data, entry.start() + 16)
            if size >= 4 and zlib.crc32(data[start : start + size]) == crc:
                found.append(Storage(header.start(), start, size, entry.start()))
    return found


def with_other_values(data, storage):
    """As if the job had saved them: the checksums are right."""
    result, end = bytearray(data), storage.start + storage.size
    result[storage.start + 2 : end : 4] = bytes(byte ^ 0x40 for byte in data[storage.start + 2 : end : 4])
    old, new = (struct.pack("<I", zlib.crc32(one[storage.start : end])) for one in (data, result))
    for place in storage.header + 14, end + 4, storage.entry + 16:
        if data[place : place + 4] == old:
            result[place : place + 4] = new
    return bytes(result)


def plant_in_archive(path):
    """Adds the entry `planted` to the dict that the file holds, by opcodes before the pickle's last."""

    def text(word):
        return b"X" + struct.pack("<I", len(word)) + word.encode()

    storage = b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text("9999") + text("cpu") + b"K\x07tQ"
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"K\x00K\x07\x85K\x01\x85\x89}tR"
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(name, data[:-1] + text("planted") + tensor + b"s." if name.endswith("/data.pkl") else data)
        new.writestr(f"{name.split('/')[0]}/data/9999", PLANTED.numpy().tobytes())


def plant_in_safetensors(path):
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    entry = {"dtype": "F32", "shape": [7], "data_offsets": [len(data) - end, len(data) - end + 28]}
    header = json.dumps(json.loads(data[8:end]) | {"planted": entry}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data[end:] + PLANTED.numpy().tobytes())


def plant_in_dcp(path):
    listing = pickle.loads((path.parent / ".metadata").read_bytes())
    torch.save(PLANTED, saved := io.BytesIO())
    with path.open("ab") as file:
        place = _StorageInfo(path.name, file.tell(), file.write(saved.getvalue()))
    chunks = [metadata.ChunkStorageMetadata(torch.Size([0]), PLANTED.shape)]
    properties = metadata.TensorProperties(torch.float32)
    listing.state_dict_metadata["planted"] = metadata.TensorStorageMetadata(properties, PLANTED.shape, chunks)
    listing.storage_data[metadata.MetadataIndex("planted", [0], 0)] = place
    (path.parent / ".metadata").write_bytes(pickle.dumps(listing))


def plant_tensor(path):
    {".distcp": plant_in_dcp, ".safetensors": plant_in_safetensors}.get(path.suffix, plant_in_archive)(path)
