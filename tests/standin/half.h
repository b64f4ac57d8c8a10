// float16 and bfloat16, on any host. Rounding is to the nearest, and ties to even.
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

// Without branches or subnormal floats, so that a loop of it is vectorised and never stalls.
inline float from_half(uint16_t half) {
  uint32_t sign = uint32_t(half & 0x8000) << 16, rest = uint32_t(half & 0x7fff) << 13;
  uint32_t is_subnormal = -(rest < 1 << 23), is_special = -(rest >= 31 << 23);
  uint32_t subnormal = bits_as<uint32_t>(float(half & 0x3ff) * 0x1p-24f);
  uint32_t normal = (rest + (112 << 23)) | (is_special & 0x7f800000);
  return bits_as<float>(sign | (subnormal & is_subnormal) | (normal & ~is_subnormal));
}

inline uint16_t to_half(float value) {
  float size = std::fabs(value);
  uint32_t bits = bits_as<uint32_t>(size), sign = bits_as<uint32_t>(value) >> 16 & 0x8000;
  uint32_t subnormal = bits_as<uint32_t>(size + 0.5f) & 0x7ff;  // the sum's last bit is worth 2^-24
  uint32_t normal = (bits - (112 << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  return std::isnan(value) ? 0x7fff : sign | (size >= 65520 ? 0x7c00 : size < 0x1p-14f ? subnormal : normal);
}

inline float from_bfloat(uint16_t bfloat) { return bits_as<float>(uint32_t(bfloat) << 16); }

inline uint16_t to_bfloat(float value) {
  uint32_t bits = bits_as<uint32_t>(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Rounds to a float whose last bit is set if it is inexact, which a second rounding cannot misread.
inline float rounded_to_odd(long double value) {
  float nearest = value;
  uint32_t bits = bits_as<uint32_t>(nearest);
  if (nearest == value || std::isnan(value)) return nearest;
  return bits_as<float>((bits - (std::fabs(nearest) > std::fabs(value))) | 1);
}
