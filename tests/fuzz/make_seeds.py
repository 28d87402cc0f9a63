"""Writes the fuzzers' seeds with NumPy and safetensors. The tests in data/io read some too."""

import gzip
import io
import struct
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn
from unittest import mock

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

SEEDS = Path(__file__).parent / "seeds"
MATRIX = np.arange(6, dtype="<f4").reshape(2, 3)
ARRAYS = {"x": MATRIX, "y": np.array([3, -1], dtype=">i2"), "scalar": np.float64(42)}


def write(name: str, content: bytes) -> None:
    path = SEEDS / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def npy(array: NDArray[Any], version: tuple[int, int] | None = None) -> bytes:
    out = io.BytesIO()
    np.lib.format.write_array(out, array, version=version)
    return out.getvalue()


class Unseekable(io.BytesIO):
    """Acts like a pipe, which makes zipfile put each member's sizes after its data."""

    def seek(self, *_: int) -> NoReturn:
        raise OSError


def npz(
    save: Callable[..., None], arrays: Mapping[str, object], kind: type[io.BytesIO] = io.BytesIO
) -> bytes:
    out = kind()
    save(out, **arrays)
    return out.getvalue()


def idx(code: int, array: NDArray[Any]) -> bytes:
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


write("npy/matrix.npy", npy(MATRIX))
write("npy/matrix.npy.gz", gzip.compress(npy(MATRIX), mtime=0))
write("npy/fortran.npy", npy(np.asfortranarray(np.arange(24).reshape(2, 3, 4), ">i4"), (2, 0)))
write("npy/scalar.npy", npy(np.array(42.0), (3, 0)))
write("npy/empty.npy", npy(np.zeros((0, 3), "u1")))
write("npy/structured.npy", npy(np.zeros(1, "i4,f4")))

write("npz/stored.npz", npz(np.savez, ARRAYS))
write("npz/deflated.npz", npz(np.savez_compressed, ARRAYS))
write("npz/streamed.npz", npz(np.savez, ARRAYS, Unseekable))
# Lowering this limit gives a small file the zip64 records that NumPy writes beyond 2 GiB.
with mock.patch.object(zipfile, "ZIP64_LIMIT", 1):
    write("npz/zip64.npz", npz(np.savez, ARRAYS))
types = {code: np.array([0, 1, 100]).astype(code) for code in "?BHILbhilefd"}
write("npz/types.npz", npz(np.savez, types))

write("idx/bytes", idx(0x08, MATRIX.astype("u1")))
write("idx/floats", idx(0x0D, MATRIX.astype(">f4")))
write("idx/shorts.gz", gzip.compress(idx(0x0B, MATRIX.astype(">i2")), mtime=0))

del types["L"]
write("safetensors/types", safetensors.numpy.save(types))
write("safetensors/metadata", safetensors.numpy.save({"w": MATRIX}, {"note": "é\n"}))


def fields(*texts: bytes) -> bytes:
    return b"".join(struct.pack("<I", len(text)) + text for text in texts)


members = [fields(b"2", rank, b"host", b"name", b"address", b"7") for rank in (b"0", b"1")]
write("rendezvous/greeting", fields(b"Lockstep rendezvous 1", b"job", b"id", b"challenge"))
write("rendezvous/member", members[1])
write("rendezvous/roster", fields(b"id", *members))
write("rendezvous/join", fields(b"challenge", members[1] + bytes(32)))
