/* Zone means of the denoised frame, for the firmware's auto exposure and auto white balance. */
#include "edgedenoise_internal.h"

enum { SAMPLE_ROWS = EDN_ZONE_ROWS * EDN_ZONE_SIDE, SAMPLE_COLUMNS = EDN_ZONE_COLUMNS * EDN_ZONE_SIDE };

/* Add the camera RGB of the tile's pixel (y, x) to `sums`. */
static inline void add_sample(const edn_context_t *context, const uint8_t *output, int y, int x, uint32_t sums[3])
{
    const uint32_t *lut = context->zone_lut;
#if EDN_OUTPUT_IS_RGB
    for (int colour = 0; colour < 3; colour++)
        sums[colour] += lut[output[edn_get_output_offset(y, x, colour)]];
#else
    /* A raw model has one colour for each pixel, so read the BGGR block around it. */
    for (int colour = 0; colour < 3; colour++)
        sums[colour] += lut[output[edn_get_output_offset(y - y % 2 + (colour == 0), x - x % 2 + (colour < 2), colour)]];
#endif
}

edn_status_t edn_accumulate_zones(const edn_context_t *context, const edn_quantized_t *output, int tile_index,
                                  edn_zones_t *zones)
{
    if (!edn_is_tile_index(tile_index))
        return EDN_ERROR_INDEX;
    const edn_tile_t tile = edn_locate_tile(tile_index);
    /* Each sample is inside its own element of the grid, so only the elements that touch the tile are visited. */
    const int stop_row = EDN_MIN(tile.bottom * SAMPLE_ROWS / EDN_HEIGHT + 1, SAMPLE_ROWS);
    const int stop_column = EDN_MIN(tile.right * SAMPLE_COLUMNS / EDN_WIDTH + 1, SAMPLE_COLUMNS);
    for (int row = tile.top * SAMPLE_ROWS / EDN_HEIGHT; row < stop_row; row++) {
        for (int column = tile.left * SAMPLE_COLUMNS / EDN_WIDTH; column < stop_column; column++) {
            const int y = edn_zone_samples[row][column][0], x = edn_zone_samples[row][column][1];
            if (y >= tile.top && y < tile.bottom && x >= tile.left && x < tile.right)
                add_sample(context, (const uint8_t *)output, y - tile.origin_y, x - tile.origin_x,
                           zones->means[row / EDN_ZONE_SIDE][column / EDN_ZONE_SIDE]);
        }
    }
    return EDN_OK;
}
