/// Values between C++ and Python, with nothing but Python's stable ABI, so that one module serves every version.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <Python.h>

namespace reshard::python {

/// Python has an exception set already.
class Raised : public std::exception {};

struct Release {
  void operator()(PyObject* object) const { Py_DecRef(object); }
};
using Object = std::unique_ptr<PyObject, Release>;

/// Takes the new reference that a call has returned.
inline Object own(PyObject* object) {
  if (object == nullptr) throw Raised();
  return Object(object);
}

inline std::int64_t integer_of(PyObject* object) {
  const std::int64_t number = PyLong_AsLongLong(object);
  if (number == -1 && PyErr_Occurred() != nullptr) throw Raised();
  return number;
}

inline std::string bytes_of(PyObject* object) {
  char* bytes = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_AsStringAndSize(object, &bytes, &size) != 0) throw Raised();
  return {bytes, static_cast<size_t>(size)};
}

template <class Convert>
auto items_of(PyObject* sequence, const Convert& convert) {
  const Object tuple = own(PySequence_Tuple(sequence));
  std::vector<decltype(convert(sequence))> items;
  for (Py_ssize_t i = 0; i < PyTuple_Size(tuple.get()); ++i) items.push_back(convert(PyTuple_GetItem(tuple.get(), i)));
  return items;
}

/// Names and paths need not be UTF-8.
inline Object to_python(const std::string& text) {
  return own(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}
inline Object to_python(std::int64_t number) { return own(PyLong_FromLongLong(number)); }
inline Object to_python(const std::optional<std::int64_t>& number) {
  return number ? to_python(*number) : own(Py_NewRef(Py_None));
}
inline Object to_python(Object object) { return object; }

template <class Item, class Convert>
Object list_of(const std::vector<Item>& items, const Convert& convert) {
  Object list = own(PyList_New(0));
  for (const Item& item : items) {
    if (PyList_Append(list.get(), to_python(convert(item)).get()) != 0) throw Raised();
  }
  return list;
}

template <class... Items>
Object tuple_of(Items&&... items) {
  return own(PyTuple_Pack(sizeof...(items), to_python(std::forward<Items>(items)).get()...));
}

}  // namespace reshard::python
