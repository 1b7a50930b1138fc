// A value of any type at any address. Tier code only.
#pragma once

namespace isaproof::simd {
namespace {

template <class T>
inline T read(const void* p) {
  T value;
  __builtin_memcpy(&value, p, sizeof value);
  return value;
}

template <class T>
inline void write(void* p, T value) {
  __builtin_memcpy(p, &value, sizeof value);
}

}  // namespace
}  // namespace isaproof::simd
