/* The recurrent state. It is stitched like the image, so a tile's border effects never enter the next frame. */
#include "edgedenoise_internal.h"

static bool is_state_index(int state_index)
{
    return state_index >= 0 && state_index < EDN_STATE_COUNT;
}

edn_status_t edn_reset_state(int state_index, void *frame_state)
{
    if (!is_state_index(state_index))
        return EDN_ERROR_INDEX;
    memset(frame_state, edn_state_specs[state_index].initial_byte, edn_state_specs[state_index].frame_bytes);
    return EDN_OK;
}

/* A code's distance from black is the square root of its signal, so it scales by sqrt(gain / previous_gain).
 * Ties round away from black. */
static void build_rescaling_lut(uint64_t previous_gain, uint64_t gain, uint8_t lut[256])
{
    int scaled = 0;
    for (int distance = 0; distance < 256; distance++) {
        while (scaled < 255 && (2 * scaled + 1) * (2 * scaled + 1) * previous_gain <= 4 * distance * distance * gain)
            scaled++;
        if (EDN_INPUT_BLACK_CODE + distance <= EDN_INPUT_MAX_CODE)
            lut[(uint8_t)(EDN_INPUT_BLACK_CODE + distance)] =
                (uint8_t)EDN_MIN(EDN_INPUT_BLACK_CODE + scaled, EDN_INPUT_MAX_CODE);
        if (EDN_INPUT_BLACK_CODE - distance >= EDN_INPUT_MIN_CODE)
            lut[(uint8_t)(EDN_INPUT_BLACK_CODE - distance)] =
                (uint8_t)EDN_MAX(EDN_INPUT_BLACK_CODE - scaled, EDN_INPUT_MIN_CODE);
    }
}

edn_status_t edn_rescale_state(int state_index, uint32_t previous_gain, uint32_t gain, void *frame_state)
{
    if (!is_state_index(state_index))
        return EDN_ERROR_INDEX;
    if (previous_gain == 0 || gain == 0)
        return EDN_ERROR_GAIN;
    if (!edn_state_specs[state_index].holds_input || gain == previous_gain)
        return EDN_OK;
    uint8_t lut[256] = {0}, *codes = frame_state;
    build_rescaling_lut(previous_gain, gain, lut);
    for (size_t index = 0, count = edn_state_specs[state_index].frame_bytes; index < count; index++)
        codes[index] = lut[codes[index]];
    return EDN_OK;
}

/* Copy a whole tile from a frame's state to a tensor, or with `is_write`, its valid region from a tensor to a state. */
static edn_status_t copy_state_tile(int state_index, int tile_index, bool is_write, const uint8_t *source,
                                    uint8_t *target)
{
    if (!is_state_index(state_index) || !edn_is_tile_index(tile_index))
        return EDN_ERROR_INDEX;
    const edn_state_spec_t *spec = &edn_state_specs[state_index];
    const edn_span_t *rows = &edn_row_spans[tile_index / EDN_TILE_COLUMNS];
    const edn_span_t *columns = &edn_column_spans[tile_index % EDN_TILE_COLUMNS];
    const int top = is_write ? rows->valid_start : rows->start, bottom = is_write ? rows->valid_stop : rows->stop;
    const int left = is_write ? columns->valid_start : columns->start;
    const int right = is_write ? columns->valid_stop : columns->stop;
    const size_t cell = spec->cell, cell_bytes = spec->plane_channels;
    for (int channel = 0; channel < spec->channel_count; channel += spec->plane_channels) {
        for (int y = top; y < bottom; y += spec->cell) {
            const size_t frame_row = channel / cell_bytes * (EDN_PADDED_HEIGHT / cell) + y / cell;
            const size_t frame_offset = (frame_row * (EDN_PADDED_WIDTH / cell) + left / cell) * cell_bytes;
            const size_t tile_offset =
                edn_get_tensor_offset(y - rows->start, left - columns->start, channel, cell, cell_bytes);
            memcpy(target + (is_write ? frame_offset : tile_offset), source + (is_write ? tile_offset : frame_offset),
                   (right - left) / cell * cell_bytes);
        }
    }
    return EDN_OK;
}

edn_status_t edn_read_state_tile(int state_index, const void *frame_state, int tile_index, void *tensor)
{
    return copy_state_tile(state_index, tile_index, false, frame_state, tensor);
}

edn_status_t edn_write_state_tile(int state_index, const void *tensor, int tile_index, void *next_frame_state)
{
    return copy_state_tile(state_index, tile_index, true, tensor, next_frame_state);
}
