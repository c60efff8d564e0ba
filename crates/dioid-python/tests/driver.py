"""A framework in miniature, on CUDA's driver: it owns a stream and memory, and speaks DLPack and XLA's FFI."""

import ctypes as c
import json
import math
from functools import cache

import numpy as np
from dioid import _native

WORD = c.c_uint64
DLPACK_CUDA = 2


@cache
def library():
    return c.CDLL("libcuda.so.1")


def call(name, *words):
    assert getattr(library(), name)(*map(WORD, words)) == 0, name


def made(name, *words):
    """Return what a function writes through its first argument."""
    word = WORD()
    call(name, c.addressof(word), *words)
    return word.value


@cache
def stream():
    call("cuInit", 0)
    call("cuCtxSetCurrent", made("cuDevicePrimaryCtxRetain", 0))
    return made("cuStreamCreate", 1)


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


ManagedTensor = struct(
    data=WORD, device=c.c_int32 * 2, rank=c.c_int32, code=c.c_uint8, bits=c.c_uint8, lanes=c.c_uint16,
    shape=c.POINTER(c.c_int64), strides=c.POINTER(c.c_int64), offset=WORD, context=WORD, deleter=WORD,
)  # fmt: skip
new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(("PyCapsule_New", c.pythonapi))
capsule_address = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(("PyCapsule_GetPointer", c.pythonapi))


def longs(values):
    return (c.c_int64 * len(values))(*values)


class Array:
    """Unwritten memory on the first GPU, which is never freed."""

    def __init__(self, shape, dtype):
        self.shape, self.dtype = tuple(shape), np.dtype(dtype)
        self.strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        self.size = math.prod(self.shape) * self.dtype.itemsize
        self.device = (DLPACK_CUDA, 0)
        self.address = stream() and self.size and made("cuMemAlloc_v2", self.size)

    @classmethod
    def of(cls, values):
        values = np.asarray(values, order="C")
        array = cls(values.shape, values.dtype)
        if array.size:
            call("cuMemcpyHtoDAsync_v2", array.address, values.ctypes.data, array.size, stream())
        return array

    def read(self):
        values = np.empty(self.shape, self.dtype)
        if self.size:
            call("cuMemcpyDtoHAsync_v2", values.ctypes.data, self.address, self.size, stream())
        call("cuStreamSynchronize", stream())
        return values

    def __dlpack__(self, **_):
        dtype = {"i": 0, "u": 1, "f": 2, "b": 6}[self.dtype.kind], 8 * self.dtype.itemsize, 1
        layout = longs(self.shape), longs(self.strides)
        self.exported = ManagedTensor(self.address, self.device, len(self.shape), *dtype, *layout)
        return new_capsule(c.addressof(self.exported), b"dltensor", None)


def allocate(_name, layouts):
    return [Array(shape, dtype) for shape, _, dtype in layouts]


def captured(work):
    """Capture `work` as a graph, and return what launches it."""
    graph = WORD()
    # In the relaxed mode, the results may be allocated meanwhile.
    call("cuStreamBeginCapture_v2", stream(), 2)
    work()
    call("cuStreamEndCapture", stream(), c.addressof(graph))
    executable = made("cuGraphInstantiateWithFlags", graph.value, 0)
    return lambda: call("cuGraphLaunch", executable, stream())


def through_xla(job, arguments, results):
    """Call the handler for CUDA as XLA would, and return its error. Each field of a frame is a word here."""
    alive, errors = [], []

    def words(*values):
        alive.append((WORD * len(values))(*values))
        return c.addressof(alive[-1])

    def function(body):
        alive.append(c.CFUNCTYPE(c.c_void_p, c.POINTER(WORD))(body))
        return c.cast(alive[-1], c.c_void_p).value

    def buffers(arrays):
        numbers = {"bool": 1, "int32": 4, "int64": 5, "uint8": 6, "float32": 11, "float64": 12}
        each = [words(0, 0, numbers[x.dtype.name], x.address, len(x.shape), words(*x.shape)) for x in arrays]
        return 0, 0, len(arrays), 0, words(*each)

    table = [0] * 24
    table[6] = function(lambda fields: errors.append(c.string_at(fields[2]).decode()) or 1)
    table[10] = function(lambda fields: fields.__setitem__(3, stream()))
    table[23] = function(lambda fields: None)
    text = c.create_string_buffer(json.dumps(job).encode())
    attributes = 0, 0, 1, words(4), 0, words(words(c.addressof(text), len(text.value)))
    frame = words(0, 0, words(*table), 0, 0, *buffers(arguments), *buffers(results), *attributes)
    c.CFUNCTYPE(c.c_void_p, WORD)(capsule_address(_native.xla_handler(True), None))(frame)
    return errors[0] if errors else None
