/* From the output tensor to Bayer, NV12 or RGB24.
 *
 * The decoding loops handle only whole blocks of pixels. A block that crosses the edge of a region is decoded into
 * a buffer on the stack, from which its part inside the region is copied.
 */
#include "edgedenoise_internal.h"

/* The decoding loops advance by blocks, which hold whole cells and whole CFA periods. */
#define BLOCK_PIXELS EDN_MAX(EDN_OUTPUT_CELL, 4)
#define BLOCK_STRIDE (BLOCK_PIXELS / EDN_OUTPUT_CELL * EDN_OUTPUT_PLANE_CHANNELS)
#define BUFFER_PIXELS (EDN_CHUNK_PIXELS + BLOCK_PIXELS)

/* Part of a row: `count` pixels from (y, x) of the frame, which are inside the blocks from (tile_y, tile_x) of the
 * tile. Decoding gives `decoded_count` pixels, of which the first `skip` are before x. */
typedef struct {
    int y, x, count, tile_y, tile_x, skip, decoded_count;
} chunk_t;

static inline chunk_t locate_chunk(const edn_tile_t *tile, int y, int x, int stop_x)
{
    const int count = EDN_MIN(stop_x - x, EDN_CHUNK_PIXELS), skip = (x - tile->origin_x) % BLOCK_PIXELS;
    const int decoded_count = (skip + count + BLOCK_PIXELS - 1) / BLOCK_PIXELS * BLOCK_PIXELS;
    const chunk_t chunk = {y, x, count, y - tile->origin_y, x - tile->origin_x - skip, skip, decoded_count};
    return chunk;
}

/* Return a chunk of whole blocks, or else of part of one block. */
static inline chunk_t locate_aligned_chunk(const edn_tile_t *tile, int y, int x, int stop_x)
{
    const int skip = (x - tile->origin_x) % BLOCK_PIXELS, whole_pixels = (stop_x - x) / BLOCK_PIXELS * BLOCK_PIXELS;
    return locate_chunk(tile, y, x, EDN_MIN(x + (skip || !whole_pixels ? BLOCK_PIXELS - skip : whole_pixels), stop_x));
}

static inline uint8_t *get_row(void *plane, size_t stride_bytes, int y)
{
    return (uint8_t *)plane + (size_t)y * stride_bytes;
}

static inline void decode_bayer(const edn_context_t *context, const uint8_t *restrict output, const chunk_t *chunk,
                                uint8_t *restrict samples, size_t sample_bytes)
{
    const int row_phase = chunk->tile_y % 2;
    const uint16_t *const luts[2] = {context->bayer_luts[2 * row_phase], context->bayer_luts[2 * row_phase + 1]};
    const uint8_t *sources[BLOCK_PIXELS];
    EDN_UNROLL
    for (int column = 0; column < BLOCK_PIXELS; column++) {
        const int colour = 2 - row_phase - column % 2;
        sources[column] = output + edn_get_output_offset(chunk->tile_y, chunk->tile_x + column, colour);
    }
    const size_t stop = (size_t)chunk->decoded_count / BLOCK_PIXELS * BLOCK_STRIDE;
    for (size_t offset = 0; offset < stop; offset += BLOCK_STRIDE) {
        EDN_UNROLL
        for (int column = 0; column < BLOCK_PIXELS; column++, samples += sample_bytes) {
            const uint16_t level = luts[column % 2][sources[column][offset]];
            if (sample_bytes == 2)
                memcpy(samples, &level, 2);
            else
                *samples = (uint8_t)level;
        }
    }
}

static void write_bayer(const edn_context_t *context, const uint8_t *output, const edn_tile_t *tile,
                        const edn_image_t *image)
{
    const size_t sample_bytes = context->bayer_sample_bytes;
    for (int y = tile->top; y < tile->bottom; y++) {
        for (int x = tile->left; x < tile->right;) {
            const chunk_t chunk = locate_aligned_chunk(tile, y, x, tile->right);
            uint8_t block[2 * BLOCK_PIXELS], *samples = get_row(image->data, image->stride_bytes, y) + x * sample_bytes;
            uint8_t *decoded = chunk.count < BLOCK_PIXELS ? block : samples;
            if (sample_bytes == 2)
                decode_bayer(context, output, &chunk, decoded, 2);
            else
                decode_bayer(context, output, &chunk, decoded, 1);
            if (decoded == block)
                memcpy(samples, block + chunk.skip * sample_bytes, chunk.count * sample_bytes);
            x += chunk.count;
        }
    }
}

#if EDN_OUTPUT_IS_RGB

/* The 3 * EDN_OUTPUT_CELL bytes of a cell's row, as three segments. A segment never spans two planes of NC1HWC2. */
typedef struct {
    const uint8_t *segments[3];
} cell_row_t;

static inline cell_row_t locate_cell_row(const uint8_t *output, const chunk_t *chunk)
{
    cell_row_t cell_row;
    EDN_UNROLL
    for (int segment = 0; segment < 3; segment++) {
        const int byte = segment * EDN_OUTPUT_CELL;
        /* In NHWC the segments are adjacent. Stating that saves the loops two pointers. */
        cell_row.segments[segment] =
            EDN_OUTPUT_PLANE_CHANNELS == EDN_OUTPUT_CHANNELS
                ? output + edn_get_output_offset(chunk->tile_y, chunk->tile_x, 0) + byte
                : output + edn_get_output_offset(chunk->tile_y, chunk->tile_x + byte / 3, byte % 3);
    }
    return cell_row;
}

static inline uint8_t read_code(const cell_row_t *cell_row, size_t cell_offset, size_t column, size_t colour)
{
    const size_t byte = 3 * column + colour;
    return cell_row->segments[byte / EDN_OUTPUT_CELL][cell_offset + byte % EDN_OUTPUT_CELL];
}

/* The fast path: white balance, the highlight clip and the CCM are three lookups and two additions.
 * Colour c of pixel i goes to rgb[i * pixel_step + c * colour_step]. */
static inline void decode_with_luts(const edn_context_t *context, const uint8_t *restrict output, const chunk_t *chunk,
                                    uint8_t *restrict rgb, size_t pixel_step, size_t colour_step)
{
    const cell_row_t cell_row = locate_cell_row(output, chunk);
    const size_t stop = (size_t)chunk->decoded_count / EDN_OUTPUT_CELL * EDN_OUTPUT_PLANE_CHANNELS;
    for (size_t offset = 0; offset < stop; offset += EDN_OUTPUT_PLANE_CHANNELS) {
        EDN_UNROLL
        for (size_t column = 0; column < EDN_OUTPUT_CELL; column++, rgb += pixel_step) {
            const uint64_t lanes = context->colour_luts[0][read_code(&cell_row, offset, column, 0)] +
                                   context->colour_luts[1][read_code(&cell_row, offset, column, 1)] +
                                   context->colour_luts[2][read_code(&cell_row, offset, column, 2)];
            rgb[0] = edn_gamma_lut[(uint16_t)lanes];
            rgb[colour_step] = edn_gamma_lut[(uint32_t)lanes >> 16];
            rgb[2 * colour_step] = edn_gamma_lut[lanes >> 32];
        }
    }
}

#if EDN_SHADING_ROWS
/* Interpolate one colour's Q24 lens shading gains for the chunk's pixels. Those of the skipped pixels are 0. */
static void interpolate_shading(const chunk_t *chunk, int colour, int32_t *gains)
{
    const int node_y = EDN_MIN(chunk->y * (EDN_SHADING_ROWS - 1) / (EDN_HEIGHT - 1), EDN_SHADING_ROWS - 2);
    const int64_t weight_y = chunk->y * (EDN_SHADING_ROWS - 1) - node_y * (EDN_HEIGHT - 1);
    memset(gains, 0, (size_t)chunk->decoded_count * sizeof *gains);
    for (int x = chunk->x, stop_x; x < chunk->x + chunk->count; x = stop_x) {
        const int node_x = EDN_MIN(x * (EDN_SHADING_COLUMNS - 1) / (EDN_WIDTH - 1), EDN_SHADING_COLUMNS - 2);
        const int64_t weight_x = x * (EDN_SHADING_COLUMNS - 1) - node_x * (EDN_WIDTH - 1);
        int64_t nodes[2];
        for (int side = 0; side < 2; side++) {
            const int32_t upper = edn_shading_gains[node_y][node_x + side][colour];
            const int32_t lower = edn_shading_gains[node_y + 1][node_x + side][colour];
            nodes[side] = upper + (lower - upper) * weight_y / (EDN_HEIGHT - 1);
        }
        /* Up to the next column of nodes, the gain changes by a constant step. Unsigned sums may wrap after it. */
        stop_x = EDN_MIN((node_x + 1) * (EDN_WIDTH - 1) / (EDN_SHADING_COLUMNS - 1) + 1, chunk->x + chunk->count);
        const uint32_t step = (uint32_t)((nodes[1] - nodes[0]) * (EDN_SHADING_COLUMNS - 1) / (EDN_WIDTH - 1));
        uint32_t gain = (uint32_t)(nodes[0] + (nodes[1] - nodes[0]) * weight_x / (EDN_WIDTH - 1));
        int32_t *segment = gains + (x - chunk->x + chunk->skip);
        for (int index = 0; index < stop_x - x; index++, gain += step)
            segment[index] = (int32_t)gain;
    }
}
#endif

/* Return the sRGB code value for one row of colour_matrix and three Q24 signals. */
static inline uint8_t encode_weighted_sum(const int32_t weights[3], const int32_t signals[3])
{
    int64_t index_q32 = (2 * EDN_GAMMA_BLACK + 1) * (INT64_C(1) << 31);
    EDN_UNROLL
    for (int colour = 0; colour < 3; colour++)
        index_q32 += (int64_t)weights[colour] * signals[colour];
    /* Few pixels are outside the LUT, so a branch is faster than a clamp. */
    const uint64_t index = (uint64_t)index_q32 >> 32;
    return index <= 65535 ? edn_gamma_lut[index] : edn_gamma_lut[index_q32 < 0 ? 0 : 65535];
}

/* The general path, for lens shading and for a CCM whose results exceed edn_gamma_lut. */
static inline void decode_with_matrix(const edn_context_t *context, const uint8_t *restrict output,
                                      const chunk_t *chunk, uint8_t *restrict rgb, size_t pixel_step,
                                      size_t colour_step)
{
#if EDN_SHADING_ROWS
    int32_t gains[3][BUFFER_PIXELS];
    for (int colour = 0; colour < 3; colour++)
        interpolate_shading(chunk, colour, gains[colour]);
#endif
    int32_t matrix[3][3];
    memcpy(matrix, context->colour_matrix, sizeof matrix);
    const cell_row_t cell_row = locate_cell_row(output, chunk);
    const size_t count = (size_t)chunk->decoded_count;
    for (size_t x = 0, offset = 0; x < count; x += EDN_OUTPUT_CELL, offset += EDN_OUTPUT_PLANE_CHANNELS) {
        EDN_UNROLL
        for (size_t column = 0; column < EDN_OUTPUT_CELL; column++, rgb += pixel_step) {
            int32_t signals[3];
            EDN_UNROLL
            for (int colour = 0; colour < 3; colour++) {
                uint64_t signal = context->balance_luts[colour][read_code(&cell_row, offset, column, colour)];
#if EDN_SHADING_ROWS
                signal = signal * (uint32_t)gains[colour][x + column] >> 24;
#endif
                signals[colour] = (int32_t)EDN_MIN(signal, (uint64_t)EDN_Q24_ONE);
            }
            EDN_UNROLL
            for (int row = 0; row < 3; row++)
                rgb[row * colour_step] = encode_weighted_sum(matrix[row], signals);
        }
    }
}

static inline void decode_rgb(const edn_context_t *context, const uint8_t *output, const chunk_t *chunk, uint8_t *rgb,
                              size_t pixel_step, size_t colour_step)
{
    if (context->has_colour_luts)
        decode_with_luts(context, output, chunk, rgb, pixel_step, colour_step);
    else
        decode_with_matrix(context, output, chunk, rgb, pixel_step, colour_step);
}

static void write_rgb24(const edn_context_t *context, const uint8_t *output, const edn_tile_t *tile,
                        const edn_image_t *image)
{
    for (int y = tile->top; y < tile->bottom; y++) {
        for (int x = tile->left; x < tile->right;) {
            const chunk_t chunk = locate_aligned_chunk(tile, y, x, tile->right);
            uint8_t block[3 * BLOCK_PIXELS], *pixels = get_row(image->data, image->stride_bytes, y) + 3 * x;
            uint8_t *decoded = chunk.count < BLOCK_PIXELS ? block : pixels;
            decode_rgb(context, output, &chunk, decoded, 3, 1);
            if (decoded == block)
                memcpy(pixels, block + 3 * chunk.skip, 3 * (size_t)chunk.count);
            x += chunk.count;
        }
    }
}

/* `rgb` and `ycbcr` each have three planes of BUFFER_PIXELS. */
static inline void convert_to_ycbcr(const uint8_t *restrict rgb, int count, uint8_t *restrict ycbcr)
{
    for (int x = 0; x < count; x++) {
        EDN_UNROLL
        for (int component = 0; component < 3; component++) {
            /* The high half of a signed 16-bit product is one SIMD instruction. Q8 times Q15 gives Q7. */
            int16_t sum = edn_ycbcr_matrix[component][3];
            EDN_UNROLL
            for (int colour = 0; colour < 3; colour++) {
                const int16_t centred = (int16_t)((rgb[colour * BUFFER_PIXELS + x] - 128) * 256);
                sum += (int16_t)(centred * edn_ycbcr_matrix[component][colour] >> 16);
            }
            ycbcr[component * BUFFER_PIXELS + x] = (uint8_t)(sum >> 7);
        }
    }
}

/* `upper` and `lower` point into two rows' Cb planes, which their Cr planes follow after BUFFER_PIXELS. */
static inline void subsample_chroma(const uint8_t *restrict upper, const uint8_t *restrict lower, int block_count,
                                    uint8_t *restrict chroma)
{
    for (int block = 0; block < block_count; block++) {
        EDN_UNROLL
        for (int component = 0; component < 2; component++) {
            const int x = component * BUFFER_PIXELS + 2 * block;
            chroma[2 * block + component] = edn_average_block(upper + x, lower + x);
        }
    }
}

/* Unless the CFA is BGGR, a region's edges are odd, and split 2x2 chroma blocks. A block belongs to the region that
 * has its top left pixel, and takes its other pixels from the tile's overlap. */
static void write_nv12(const edn_context_t *context, const uint8_t *output, const edn_tile_t *tile,
                       const edn_image_t *image)
{
    const int stop_x = tile->right + tile->right % 2;
    for (int y = tile->top - tile->top % 2; y < tile->bottom; y += 2) {
        for (int x = tile->left - tile->left % 2; x < stop_x; x += EDN_CHUNK_PIXELS) {
            const int left = EDN_MAX(x, tile->left), right = EDN_MIN(x + EDN_CHUNK_PIXELS, tile->right);
            uint8_t rgb[3 * BUFFER_PIXELS], ycbcr[2][3 * BUFFER_PIXELS];
            int buffer_x = 0;
            for (int line = 0; line < 2; line++) {
                const chunk_t chunk = locate_chunk(tile, y + line, x, stop_x);
                decode_rgb(context, output, &chunk, rgb, 1, BUFFER_PIXELS);
                convert_to_ycbcr(rgb, chunk.decoded_count, ycbcr[line]);
                buffer_x = x - chunk.skip;
                if (chunk.y < tile->top || chunk.y >= tile->bottom)
                    continue;
                const uint8_t *luma = &ycbcr[line][left - buffer_x];
                memcpy(get_row(image->data, image->stride_bytes, chunk.y) + left, luma, (size_t)(right - left));
                for (int component = 0; image->seams && component < 2; component++)
                    edn_record_seams(image->seams, chunk.y, left, right, luma + (1 + component) * BUFFER_PIXELS,
                                     component);
            }
            const int block_x = left + left % 2, cb_index = BUFFER_PIXELS + block_x - buffer_x;
            if (y >= tile->top)
                subsample_chroma(&ycbcr[0][cb_index], &ycbcr[1][cb_index], (right + 1 - block_x) / 2,
                                 get_row(image->chroma_data, image->chroma_stride_bytes, y / 2) + block_x);
        }
    }
}

#endif

static bool is_plane_valid(const void *plane, size_t stride_bytes, size_t pixel_bytes)
{
    return plane && stride_bytes >= pixel_bytes * EDN_WIDTH;
}

edn_status_t edn_postprocess_rows(const edn_context_t *context, const edn_quantized_t *output, int tile_index,
                                  int first_row, int row_count, const edn_image_t *image)
{
    if (!edn_is_tile_index(tile_index) || !edn_is_row_range(first_row, row_count))
        return EDN_ERROR_INDEX;
    edn_tile_t tile = edn_locate_tile(tile_index);
    tile.top = EDN_MAX(tile.top, tile.origin_y + first_row);
    tile.bottom = EDN_MIN(tile.bottom, tile.origin_y + first_row + row_count);
    switch (image->format) {
    case EDN_FORMAT_BAYER:
        if (!is_plane_valid(image->data, image->stride_bytes, context->bayer_sample_bytes))
            return EDN_ERROR_STRIDE;
        write_bayer(context, (const uint8_t *)output, &tile, image);
        return EDN_OK;
#if EDN_OUTPUT_IS_RGB
    case EDN_FORMAT_NV12:
        if (!EDN_HAS_NV12)
            return EDN_ERROR_FORMAT;
        if (!is_plane_valid(image->data, image->stride_bytes, 1) ||
            !is_plane_valid(image->chroma_data, image->chroma_stride_bytes, 1))
            return EDN_ERROR_STRIDE;
        if (tile.top < tile.bottom)
            write_nv12(context, (const uint8_t *)output, &tile, image);
        return EDN_OK;
    case EDN_FORMAT_RGB24:
        if (!is_plane_valid(image->data, image->stride_bytes, 3))
            return EDN_ERROR_STRIDE;
        write_rgb24(context, (const uint8_t *)output, &tile, image);
        return EDN_OK;
#endif
    default:
        return EDN_ERROR_FORMAT;
    }
}

edn_status_t edn_postprocess_tile(const edn_context_t *context, const edn_quantized_t *output, int tile_index,
                                  const edn_image_t *image)
{
    return edn_postprocess_rows(context, output, tile_index, 0, EDN_TILE_HEIGHT, image);
}
