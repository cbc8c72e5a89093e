/* NV12 chroma across tile seams. Unless the CFA is BGGR, seams lie at odd coordinates, inside 2x2 chroma blocks. */
#include "edgedenoise_internal.h"

/* Return the first line of the chroma blocks that the start of `span` splits, or -1 if it splits none. */
static int locate_seam(const edn_span_t *span, int blue_offset, int length)
{
    return blue_offset && span->valid_start > 0 && span->valid_start <= length ? span->valid_start - 2 : -1;
}

void edn_record_seams(edn_seams_t *seams, int y, int left, int right, const uint8_t *chroma, int component)
{
    for (int row = 0; row < EDN_TILE_ROWS; row++)
        if (locate_seam(&edn_row_spans[row], EDN_BLUE_ROW, EDN_HEIGHT) == y - y % 2)
            memcpy(&seams->rows[row][component][y % 2][left], chroma, (size_t)(right - left));
    for (int column = 0; column < EDN_TILE_COLUMNS; column++) {
        const int seam_x = locate_seam(&edn_column_spans[column], EDN_BLUE_COLUMN, EDN_WIDTH);
        for (int x = EDN_MAX(seam_x, left); seam_x >= 0 && x < EDN_MIN(seam_x + 2, right); x++)
            seams->columns[column][component][y][x % 2] = chroma[x - left];
    }
}

/* (y, x) is the block's top left pixel. `upper` and `lower` each hold two of its samples of `component`. */
static void write_block(const edn_image_t *image, int y, int x, int component, const uint8_t *upper,
                        const uint8_t *lower)
{
    uint8_t *row = (uint8_t *)image->chroma_data + (size_t)(y / 2) * image->chroma_stride_bytes;
    row[x + component] = edn_average_block(upper, lower);
}

edn_status_t edn_merge_seams(const edn_image_t *image)
{
    if (!EDN_HAS_NV12 || image->format != EDN_FORMAT_NV12)
        return EDN_ERROR_FORMAT;
    if (!image->seams || !image->chroma_data || image->chroma_stride_bytes < EDN_WIDTH)
        return EDN_ERROR_STRIDE;
    for (int component = 0; component < 2; component++) {
        for (int row = 0; row < EDN_TILE_ROWS; row++) {
            const int y = locate_seam(&edn_row_spans[row], EDN_BLUE_ROW, EDN_HEIGHT);
            uint8_t (*lines)[EDN_WIDTH] = image->seams->rows[row][component];
            for (int x = 0; y >= 0 && x + 1 < EDN_WIDTH; x += 2)
                write_block(image, y, x, component, &lines[0][x], &lines[1][x]);
        }
        for (int column = 0; column < EDN_TILE_COLUMNS; column++) {
            const int x = locate_seam(&edn_column_spans[column], EDN_BLUE_COLUMN, EDN_WIDTH);
            uint8_t (*pairs)[2] = image->seams->columns[column][component];
            for (int y = 0; x >= 0 && y + 1 < EDN_HEIGHT; y += 2)
                write_block(image, y, x, component, pairs[y], pairs[y + 1]);
        }
    }
    return EDN_OK;
}
