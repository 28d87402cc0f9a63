"""Usage: dlpack_peer.py PLUGIN DEVICE. Passes a strided tensor to Lockstep, and takes one back."""

import ctypes
import sys

import torch
from torch.utils import dlpack

api = ctypes.pythonapi
api.PyCapsule_GetPointer.argtypes = [ctypes.py_object, ctypes.c_char_p]
api.PyCapsule_GetPointer.restype = ctypes.c_void_p
api.PyCapsule_SetName.argtypes = [ctypes.py_object, ctypes.c_char_p]
api.PyCapsule_New.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p]
api.PyCapsule_New.restype = ctypes.py_object
FRESH, USED = b"dltensor", b"used_dltensor"

call = ctypes.PyDLL(sys.argv[1]).double_and_differentiate
call.argtypes, call.restype = [ctypes.c_void_p], ctypes.c_void_p

whole = torch.arange(6.0, device=sys.argv[2]).view(2, 3)
if whole.is_cuda:
    torch.cuda.synchronize()
capsule = dlpack.to_dlpack(whole[:, 1:].T)
sent = api.PyCapsule_GetPointer(capsule, FRESH)
api.PyCapsule_SetName(capsule, USED)
received = call(sent)
address = ctypes.c_void_p.from_address(received).value
gradient = dlpack.from_dlpack(api.PyCapsule_New(received, FRESH, None))

assert whole.tolist() == [[0, 2, 4], [3, 8, 10]]
assert torch.equal(gradient, 3 * whole[:, 1:].T ** 2)
assert gradient.data_ptr() == address
print("shared both ways")
