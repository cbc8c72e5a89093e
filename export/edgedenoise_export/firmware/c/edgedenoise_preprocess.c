/* From a raw frame to the input tensor: unpacking, defect correction, mirrored padding and the input LUT. */
#include "edgedenoise_internal.h"

enum { EDGE_TOP, EDGE_BOTTOM, EDGE_LEFT, EDGE_RIGHT, EDGE_COUNT };
/* The number of lines at each edge that may be replaced. It is also the period of the CFA. */
enum { BORDER_LINES = 2 };

/* Return sample `x` of `row`, LSB-aligned and clamped to EDN_BITS. */
static inline uint16_t read_sample(const uint8_t *row, size_t x)
{
#if EDN_PACKING == EDN_PACKING_MIPI
    /* A group holds the 8 MSBs of each sample, then the LSBs of all samples as one little-endian number. */
    const uint8_t *group = row + x / EDN_GROUP_SAMPLES * EDN_GROUP_BYTES;
    const size_t index = x % EDN_GROUP_SAMPLES, low_bit_count = EDN_BITS - 8, bit = index * low_bit_count;
    const uint8_t *low_bytes = group + EDN_GROUP_SAMPLES + bit / 8;
    const unsigned low_bits = low_bytes[0] | (bit % 8 + low_bit_count > 8 ? low_bytes[1] << 8 : 0);
    return (uint16_t)(group[index] << low_bit_count | (low_bits >> bit % 8 & ((1u << low_bit_count) - 1)));
#elif EDN_PACKING == EDN_PACKING_COMPACT
    const size_t bit = x * EDN_BITS;
    return (uint16_t)((row[bit / 8] | row[bit / 8 + 1] << 8) >> bit % 8 & EDN_MAX_LEVEL);
#elif EDN_BITS == 8
    return row[x];
#else
    const uint16_t word = (uint16_t)(row[2 * x + EDN_IS_BIG_ENDIAN] | row[2 * x + !EDN_IS_BIG_ENDIAN] << 8);
    const uint16_t sample = word >> EDN_ALIGNMENT_SHIFT;
    return EDN_MIN(sample, (uint16_t)EDN_MAX_LEVEL);
#endif
}

static inline uint16_t read_pixel(const edn_frame_t *frame, size_t y, size_t x)
{
    return read_sample(frame->data + y * frame->stride_bytes, x);
}

static inline void unpack_samples(const uint8_t *restrict row, size_t x, size_t count, uint16_t *restrict samples)
{
    size_t index = 0;
    for (; index < count && (x + index) % EDN_GROUP_SAMPLES; index++)
        samples[index] = read_sample(row, x + index);
    /* Within whole groups, the shifts of read_sample are constants. */
    const uint8_t *group = row + (x + index) / EDN_GROUP_SAMPLES * EDN_GROUP_BYTES;
    for (; index + EDN_GROUP_SAMPLES <= count; index += EDN_GROUP_SAMPLES, group += EDN_GROUP_BYTES)
        EDN_UNROLL
    for (size_t member = 0; member < EDN_GROUP_SAMPLES; member++)
        samples[index + member] = read_sample(group, member);
    for (; index < count; index++)
        samples[index] = read_sample(row, x + index);
}

#if EDN_DEFECT_COUNT
/* `samples` holds the `count` pixels from the pixel index `start`. */
static void replace_defects(const edn_frame_t *frame, uint32_t start, uint32_t count, uint16_t *samples)
{
    size_t index = 0, stop = EDN_DEFECT_COUNT;
    while (index < stop) {
        const size_t middle = (index + stop) / 2;
        if (edn_defects[middle].target < start)
            index = middle + 1;
        else
            stop = middle;
    }
    for (; index < EDN_DEFECT_COUNT && edn_defects[index].target - start < count; index++) {
        const edn_defect_t *defect = &edn_defects[index];
        uint32_t sum = EDN_DEFECT_SOURCES / 2;
        for (int source = 0; source < EDN_DEFECT_SOURCES; source++)
            sum += read_pixel(frame, defect->sources[source] / EDN_WIDTH, defect->sources[source] % EDN_WIDTH);
        samples[defect->target - start] = (uint16_t)(sum / EDN_DEFECT_SOURCES);
    }
}
#endif

/* Read `count` pixels that are all inside the frame. */
static inline void read_corrected_samples(const edn_frame_t *frame, int y, int x, int count, uint16_t *samples)
{
    unpack_samples(frame->data + (size_t)y * frame->stride_bytes, (size_t)x, (size_t)count, samples);
#if EDN_DEFECT_COUNT
    replace_defects(frame, (uint32_t)y * EDN_WIDTH + (uint32_t)x, (uint32_t)count, samples);
#endif
}

/* Return the row or column that supplies `line`, which may be defective or outside 0..length-1.
 * `defective_lines` has the bits of the axis's two edges in its LSBs. Mirroring keeps the Bayer phase. */
static inline int find_source_line(int line, int length, unsigned defective_lines)
{
    const int period = 2 * length - 2;
    line = (line < 0 ? -line : line) % period;
    line = line < length ? line : period - line;
    if (line < BORDER_LINES && defective_lines >> line & 1)
        return line + BORDER_LINES;
    if (line >= length - BORDER_LINES && defective_lines >> (BORDER_LINES + length - 1 - line) & 1)
        return line - BORDER_LINES;
    return line;
}

/* Read `count` pixels of row `y` from column `x`. The columns may extend past the frame. */
static inline void read_padded_samples(const edn_frame_t *frame, int y, int x, int count, uint16_t *samples)
{
    const unsigned defective_columns = frame->defective_lines >> BORDER_LINES * EDGE_LEFT;
    for (int index = 0; index < count;) {
        int column = x + index, run_length = EDN_MIN(count - index, EDN_WIDTH - BORDER_LINES - column);
        if (column < BORDER_LINES || run_length < 1) {
            column = find_source_line(column, EDN_WIDTH, defective_columns);
            run_length = 1;
        }
        read_corrected_samples(frame, y, column, run_length, samples + index);
        index += run_length;
    }
}

/* Write the codes of `count` pixels into one row of consecutive cells. `luts` are for even and odd columns. */
static inline void encode_samples(const uint16_t *restrict samples, int count, const uint8_t *const luts[2],
                                  uint8_t *restrict cells)
{
    for (int x = 0; x < count; x += EDN_INPUT_CELL, cells += EDN_INPUT_PLANE_CHANNELS)
        EDN_UNROLL
    for (int column = 0; column < EDN_INPUT_CELL; column++)
        cells[column] = luts[column % 2][samples[x + column]];
}

edn_status_t edn_preprocess_rows(const edn_context_t *context, const edn_frame_t *frame, int tile_index, int first_row,
                                 int row_count, edn_quantized_t *input)
{
    if (!edn_is_tile_index(tile_index) || !edn_is_row_range(first_row, row_count))
        return EDN_ERROR_INDEX;
    if (!frame->data || frame->stride_bytes < EDN_ROW_BYTES)
        return EDN_ERROR_STRIDE;
    const edn_tile_t tile = edn_locate_tile(tile_index);
    for (int y = first_row; y < first_row + row_count; y++) {
        const int source_y = find_source_line(tile.origin_y + y, EDN_HEIGHT, frame->defective_lines);
        const uint8_t *lut_indices = &context->input_lut_indices[y % 2 * 2];
        const uint8_t *const luts[2] = {context->input_luts[lut_indices[0]], context->input_luts[lut_indices[1]]};
        const int channel = y % EDN_INPUT_CELL * EDN_INPUT_CELL;
        for (int x = 0; x < EDN_TILE_WIDTH; x += EDN_CHUNK_PIXELS) {
            const int count = EDN_MIN(EDN_TILE_WIDTH - x, EDN_CHUNK_PIXELS);
            const size_t offset = edn_get_tensor_offset(y, x, channel, EDN_INPUT_CELL, EDN_INPUT_PLANE_CHANNELS);
            uint16_t samples[EDN_CHUNK_PIXELS];
            read_padded_samples(frame, source_y, tile.origin_x + x, count, samples);
            encode_samples(samples, count, luts, (uint8_t *)input + offset);
        }
    }
    return EDN_OK;
}

edn_status_t edn_preprocess_tile(const edn_context_t *context, const edn_frame_t *frame, int tile_index,
                                 edn_quantized_t *input)
{
    return edn_preprocess_rows(context, frame, tile_index, 0, EDN_TILE_HEIGHT, input);
}

/* Return the pixel at `position` along the line that is `depth` lines from `edge`. */
static int32_t read_border_pixel(const edn_frame_t *frame, int edge, int depth, int position)
{
    if (edge == EDGE_TOP || edge == EDGE_BOTTOM)
        return read_pixel(frame, edge == EDGE_TOP ? depth : EDN_HEIGHT - 1 - depth, position);
    return read_pixel(frame, position, edge == EDGE_LEFT ? depth : EDN_WIDTH - 1 - depth);
}

/* Return a bit for each outer line that differs from the next line of its phase far more than the inner lines do. */
static unsigned find_defective_lines(const edn_frame_t *frame, int edge)
{
    const int length = edge < EDGE_LEFT ? EDN_WIDTH : EDN_HEIGHT;
    int32_t differences[2 * BORDER_LINES] = {0};
    for (int position = 0; position < length; position += EDN_BORDER_SAMPLE_STEP) {
        for (int depth = 0; depth < 2 * BORDER_LINES; depth++) {
            const int32_t difference = read_border_pixel(frame, edge, depth, position) -
                                       read_border_pixel(frame, edge, depth + BORDER_LINES, position);
            differences[depth] += EDN_MAX(difference, -difference);
        }
    }
    const int64_t sample_count = (length - 1) / EDN_BORDER_SAMPLE_STEP + 1;
    const int64_t one_percent = sample_count * edn_default_settings.white_level / (100 * EDN_Q16_ONE);
    const int64_t threshold = EDN_MAX(4 * EDN_MAX(differences[2], differences[3]), one_percent);
    return (unsigned)(differences[0] > threshold) | (unsigned)(differences[1] > threshold) << 1;
}

edn_status_t edn_init_frame(edn_frame_t *frame, const void *data, size_t stride_bytes)
{
    frame->data = data;
    frame->stride_bytes = stride_bytes;
    frame->defective_lines = 0;
    if (!data || stride_bytes < EDN_ROW_BYTES)
        return EDN_ERROR_STRIDE;
    for (int edge = 0; EDN_CHECKS_BORDERS && edge < EDGE_COUNT; edge++)
        frame->defective_lines |= find_defective_lines(frame, edge) << BORDER_LINES * edge;
    return EDN_OK;
}
