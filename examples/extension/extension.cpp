// A Python extension with its own copy of tensorhop's headers. ./build compiles it.

#include <Python.h>

#include <tensorhop/channel.hpp>

namespace hop = tensorhop;

namespace {

void send_frame(const char* address, const Py_buffer& pixels) {
  const auto pool = hop::Pool::open(address);
  // The pixels lie in the pool already, so this is a view that keeps them alive, and not a copy.
  hop::Tensor frame =
      hop::Tensor::from_memory(pool, "frame", hop::DType::uint8, {pixels.len}, pixels.buf);
  hop::Producer<hop::Tensor> frames(pool, "frames");
  frames.send(std::move(frame));
  frames.close();
}

PyObject* py_send(PyObject* /*module*/, PyObject* arguments) {
  const char* address = nullptr;
  Py_buffer pixels;
  if (PyArg_ParseTuple(arguments, "sy*", &address, &pixels) == 0) return nullptr;
  try {
    send_frame(address, pixels);
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  PyBuffer_Release(&pixels);
  return PyErr_Occurred() != nullptr ? nullptr : Py_NewRef(Py_None);
}

PyMethodDef functions[] = {{"send", py_send, METH_VARARGS, "send(pool_address, pixels)"}, {}};
PyModuleDef definition{
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "extension", .m_methods = functions};

}  // namespace

PyMODINIT_FUNC PyInit_extension() { return PyModuleDef_Init(&definition); }
