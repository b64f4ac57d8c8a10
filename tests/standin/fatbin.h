// Finding the PTX in a fat binary.
#pragma once

#include <cstring>
#include <string>

#include "error.h"

struct Ptx {
  std::string text;
  int capability;
};

inline Ptx ptx_in(const char *image) {
  struct {
    uint32_t magic;
    uint16_t version, size;
    uint64_t payload;
  } header;
  struct {
    uint16_t kind, version;
    uint32_t size;
    uint64_t payload;
    uint32_t compressed_size, unused, ptx_version, capability;
  } entry;
  constexpr uint32_t MAGIC = 0xBA55ED50;
  constexpr uint16_t PTX = 1;

  memcpy(&header, image, sizeof header);
  if (header.magic != MAGIC) fail(INVALID_IMAGE, "the image is not a fat binary");
  const char *at = image + header.size, *end = at + header.payload;
  for (; at < end; at += entry.size + entry.payload) {
    memcpy(&entry, at, sizeof entry);
    if (const char *text = at + entry.size; entry.kind == PTX && !entry.compressed_size)
      return {std::string(text, strnlen(text, entry.payload)), int(entry.capability)};
  }
  fail(INVALID_IMAGE, "the fat binary has no uncompressed PTX");
}
