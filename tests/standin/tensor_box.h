// The part of a tensor that one bulk copy moves, as the rows that it fills in shared memory.
//
// A tiled box is a block of the tensor. An im2col box is a run of pixels, taken in steps across the
// rectangle that the map's corners bound, and on into the next image; each is moved by the offsets.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "error.h"
#include "tensor_map.h"

struct TensorBox {
  using Point = std::array<int64_t, TensorMap::MAX_RANK>;

  // What lies within the tensor. The rest of the row is out of bounds.
  struct Row {
    uint64_t address = 0;
    int skipped = 0, bytes = 0;
  };

  TensorMap map;
  Point start = {}, offsets = {};

  void check() const {
    if (start[0] * map.element_bytes % 16)
      fail(ILLEGAL_ADDRESS, "a box's innermost coordinate is misaligned: it needs 16 bytes");
    for (int axis = 1; map.is_im2col && axis + 1 < map.rank; axis++) {
      if (start[axis] < first(axis) || start[axis] >= end(axis))
        fail(LAUNCH_FAILED, "an im2col box starts at ", start[axis], ", outside its map's corners");
      if (offsets[axis] >> im2col_bits(map.rank))
        fail(LAUNCH_FAILED, "an im2col offset of ", offsets[axis], " does not fit ", im2col_bits(map.rank), " bits");
    }
  }

  std::vector<Row> rows() const {
    check();
    std::vector<Row> rows(count());
    Point point = start;
    for (Row &row : rows) {
      row = row_at(point);
      for (int axis = 1; axis < map.rank; axis++) {
        point[axis] += map.steps[axis];
        if (point[axis] < end(axis) || axis + 1 == map.rank) break;
        point[axis] = first(axis);
      }
    }
    return rows;
  }

 private:
  int64_t first(int axis) const { return map.is_im2col ? map.lower[axis - 1] : start[axis]; }

  int64_t end(int axis) const {
    if (!map.is_im2col) return start[axis] + map.box[axis];
    return axis + 1 < map.rank ? int64_t(map.extents[axis]) + map.upper[axis - 1] : INT64_MAX;
  }

  size_t count() const {
    if (map.is_im2col) return map.box[1];
    size_t count = 1;
    for (int axis = 1; axis < map.rank; axis++) count *= (map.box[axis] + map.steps[axis] - 1) / map.steps[axis];
    if (count > 1 << 14) fail(ILLEGAL_ADDRESS, "a box is larger than any shared memory");
    return count;
  }

  Row row_at(const Point &point) const {
    int64_t low = std::max<int64_t>(point[0], 0), high = std::min<int64_t>(point[0] + map.box[0], map.extents[0]);
    if (low >= high) return {};
    uint64_t address = map.address + low * map.element_bytes;
    for (int axis = 1; axis < map.rank; axis++) {
      uint64_t index = point[axis] + offsets[axis];
      if (index >= map.extents[axis]) return {};
      address += index * map.strides[axis - 1];
    }
    return {address, int(low - point[0]) * map.element_bytes, int(high - low) * map.element_bytes};
  }
};
