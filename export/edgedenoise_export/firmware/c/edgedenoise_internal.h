/* The generated tables, and the tile and tensor addressing that the library's source files share. */
#ifndef EDGEDENOISE_INTERNAL_H
#define EDGEDENOISE_INTERNAL_H

#include <string.h>

#include "edgedenoise_isp.h"

#define EDN_MIN(a, b) ((a) < (b) ? (a) : (b))
#define EDN_MAX(a, b) ((a) > (b) ? (a) : (b))
#define EDN_MAX_LEVEL ((1L << EDN_BITS) - 1)
/* Rows are processed in chunks that stay on the stack and in the L1 cache. A multiple of every cell size. */
#define EDN_CHUNK_PIXELS 384
/* Precedes a loop of at most 8 iterations, which -O2 would not unroll. */
#if defined(__clang__) || __GNUC__ >= 8
#define EDN_UNROLL _Pragma("GCC unroll 8")
#else
#define EDN_UNROLL
#endif
/* Linear signals have 24 fractional bits. */
#define EDN_Q24_ONE (INT32_C(1) << 24)

/* A tile's extent along one axis of the padded frame. Its output is used from valid_start to valid_stop. */
typedef struct {
    int start, stop, valid_start, valid_stop;
} edn_span_t;

/* Pixel indices, y * EDN_WIDTH + x. The defect at `target` becomes the mean of `sources`. */
typedef struct {
    uint32_t target, sources[EDN_DEFECT_SOURCES];
} edn_defect_t;

extern const edn_span_t edn_row_spans[EDN_TILE_ROWS], edn_column_spans[EDN_TILE_COLUMNS];
/* The lowest Q31 signal that reaches each input code above EDN_INPUT_MIN_CODE. */
extern const int32_t edn_input_thresholds[EDN_INPUT_MAX_CODE - EDN_INPUT_MIN_CODE];
/* The Q30 linear signal of each byte of the output tensor. */
extern const uint32_t edn_output_lut[256];
/* The sRGB code value, with the tone curve, at the index EDN_GAMMA_BLACK + linear * EDN_GAMMA_SCALE. */
extern const uint8_t edn_gamma_lut[65536];
extern const int32_t edn_gray_weights[3];
/* From R, G and B, each minus 128, to Y, Cb and Cr: three Q15 weights and a Q7 offset. */
extern const int16_t edn_ycbcr_matrix[3][4];
/* The (y, x) of the samples, row by row over a grid that divides the zones. */
extern const uint16_t edn_zone_samples[EDN_ZONE_ROWS * EDN_ZONE_SIDE][EDN_ZONE_COLUMNS * EDN_ZONE_SIDE][2];
#if EDN_DEFECT_COUNT
extern const edn_defect_t edn_defects[EDN_DEFECT_COUNT]; /* Sorted by target. */
#endif
#if EDN_SHADING_ROWS
extern const int32_t edn_shading_gains[EDN_SHADING_ROWS][EDN_SHADING_COLUMNS][3]; /* Q24. */
#endif

/* Store what lies on a seam of `chroma`: Cb or Cr (`component` 0 or 1) of row `y`, from `left` to `right`. */
void edn_record_seams(edn_seams_t *seams, int y, int left, int right, const uint8_t *chroma, int component);

/* A tile in the coordinates of the raw frame: its first pixel, and the region whose output it provides. */
typedef struct {
    int origin_y, origin_x, top, bottom, left, right;
} edn_tile_t;

static inline uint8_t edn_average_block(const uint8_t *upper, const uint8_t *lower)
{
    return (uint8_t)((upper[0] + upper[1] + lower[0] + lower[1] + 2) >> 2);
}

static inline bool edn_is_tile_index(int tile_index)
{
    return tile_index >= 0 && tile_index < EDN_TILES;
}

static inline bool edn_is_row_range(int first_row, int row_count)
{
    return first_row >= 0 && row_count >= 0 && row_count <= EDN_TILE_HEIGHT - first_row;
}

/* The padded frame starts EDN_BLUE_ROW rows and EDN_BLUE_COLUMN columns early, which makes its CFA BGGR. */
static inline edn_tile_t edn_locate_tile(int tile_index)
{
    const edn_span_t *rows = &edn_row_spans[tile_index / EDN_TILE_COLUMNS];
    const edn_span_t *columns = &edn_column_spans[tile_index % EDN_TILE_COLUMNS];
    const edn_tile_t tile = {
        .origin_y = rows->start - EDN_BLUE_ROW,
        .origin_x = columns->start - EDN_BLUE_COLUMN,
        .top = EDN_MAX(rows->valid_start - EDN_BLUE_ROW, 0),
        .bottom = EDN_MIN(rows->valid_stop - EDN_BLUE_ROW, EDN_HEIGHT),
        .left = EDN_MAX(columns->valid_start - EDN_BLUE_COLUMN, 0),
        .right = EDN_MIN(columns->valid_stop - EDN_BLUE_COLUMN, EDN_WIDTH),
    };
    return tile;
}

/* Return the offset of `channel` in the cell that holds the tile's pixel (y, x).
 * A tensor is a stack of planes of `plane_channels` interleaved channels: one plane in NHWC, C1 in NC1HWC2. */
static inline size_t edn_get_tensor_offset(size_t y, size_t x, size_t channel, size_t cell, size_t plane_channels)
{
    const size_t row_count = EDN_TILE_HEIGHT / cell, column_count = EDN_TILE_WIDTH / cell;
    const size_t cell_index = (channel / plane_channels * row_count + y / cell) * column_count + x / cell;
    return cell_index * plane_channels + channel % plane_channels;
}

/* Return the offset of `colour` (0 to 2 for R, G, B) at the tile's pixel (y, x). A raw model has only one there. */
static inline size_t edn_get_output_offset(size_t y, size_t x, size_t colour)
{
    const size_t pixel_index = y % EDN_OUTPUT_CELL * EDN_OUTPUT_CELL + x % EDN_OUTPUT_CELL;
    const size_t channel = EDN_OUTPUT_IS_RGB ? 3 * pixel_index + colour : pixel_index;
    return edn_get_tensor_offset(y, x, channel, EDN_OUTPUT_CELL, EDN_OUTPUT_PLANE_CHANNELS);
}

#endif
