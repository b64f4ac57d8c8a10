// float16, on any host.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

template <class To, class From>
To bits_as(From from) {
  To to{};
  memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

inline float from_half(uint16_t half) {
  uint32_t sign = uint32_t(half & 0x8000) << 16, rest = uint32_t(half & 0x7fff) << 13;
  // Scaling moves the exponent's bias, and makes subnormals normal.
  uint32_t finite = bits_as<uint32_t>(bits_as<float>(rest) * 0x1p112f);
  return bits_as<float>(sign | ((half & 0x7c00) == 0x7c00 ? rest | 0x7f800000 : finite));
}

// To the nearest, and ties to even.
inline uint16_t to_half(double value) {
  if (std::isnan(value)) return 0x7fff;
  uint16_t sign = std::signbit(value) << 15;
  if (std::fabs(value) >= 65520) return sign | 0x7c00;
  int exponent = std::fabs(value) < 0x1p-14 ? -14 : std::ilogb(value);
  int steps = std::nearbyint(std::ldexp(std::fabs(value), 10 - exponent));
  return sign | (((exponent + 14) << 10) + steps);
}
