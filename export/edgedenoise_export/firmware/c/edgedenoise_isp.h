/* Preprocessing and postprocessing for an edgedenoise model: C99, integer arithmetic, no allocation, no global state.
 *
 * For each frame: edn_configure if a setting changed, then edn_init_frame.
 * For each tile: edn_preprocess_tile, run the model, edn_postprocess_tile.
 *
 * Calls for different tiles or row ranges write different bytes, so they may run concurrently and in any order.
 * Pointers must not be NULL unless stated. Frames, images and tensors may have any alignment.
 */
#ifndef EDGEDENOISE_ISP_H
#define EDGEDENOISE_ISP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "edgedenoise_model.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    EDN_OK = 0,
    EDN_ERROR_LEVELS,
    EDN_ERROR_GAIN,
    EDN_ERROR_WHITE_BALANCE,
    EDN_ERROR_CCM,
    EDN_ERROR_BAYER_BITS,
    EDN_ERROR_STRIDE,
    EDN_ERROR_INDEX,
    EDN_ERROR_FORMAT
} edn_status_t;

/* Return a static string that states the cause of `status`. */
const char *edn_get_status_message(edn_status_t status);

/* ---- Settings ---- */

/* Settings are fixed-point numbers with 16 fractional bits. The compiler evaluates EDN_Q16 of a constant. */
#define EDN_Q16_ONE 65536
#define EDN_Q16(value) ((int64_t)((value) * 65536.0 + ((value) < 0 ? -0.5 : 0.5)))

typedef struct {
    uint32_t black_levels[4];        /* Q16 code values, in the order of EDN_BAYER. */
    uint32_t white_level;            /* Q16 code value at which the sensor clips. */
    uint32_t digital_gain;           /* Q16, from 1/256 to 4096. */
    uint32_t max_input_gain;         /* Q16, at least 1: the limit of the gain before the network. */
    uint32_t white_balance_gains[3]; /* Q16 (R, G, B), from 1/64 to 64. */
    int32_t ccm[3][3];               /* Q16, from -16 to 16. Row i gives channel i of linear sRGB. */
    int bayer_bits;                  /* The bit depth of Bayer output, from EDN_BITS to 16. */
    bool monochrome;                 /* Gray output, without white balance and CCM. */
} edn_settings_t;

/* The values of the sensor profile, with its first white balance preset. */
extern const edn_settings_t edn_default_settings;

/* The LUTs for one set of settings. Only edn_configure writes it. */
typedef struct {
    /* Q16: the part of digital_gain that is applied before the network. The other members are private. */
    uint32_t input_gain;
    uint8_t input_lut_indices[4];
    uint8_t input_luts[4][1L << EDN_BITS];
    uint16_t bayer_luts[4][256];
    uint32_t zone_lut[256];
    uint32_t balance_luts[3][256];
    int32_t colour_matrix[3][3];
    uint64_t colour_luts[3][256];
    bool has_colour_luts;
    uint8_t bayer_sample_bytes;
} edn_context_t;

/* Build the LUTs of `context`, which no other call may be using. An error leaves it unchanged. */
edn_status_t edn_configure(edn_context_t *context, const edn_settings_t *settings);

/* ---- Preprocessing ---- */

typedef struct {
    const uint8_t *data;
    size_t stride_bytes;
    /* Bit 2 * edge + i replaces line i from that edge with line i + 2. The edges: top, bottom, left, right. */
    unsigned defective_lines;
} edn_frame_t;

/* Describe the complete raw frame whose first image row is at `data`, and detect blank or garbled border lines. */
edn_status_t edn_init_frame(edn_frame_t *frame, const void *data, size_t stride_bytes);

/* Fill `input`, the model's input tensor of EDN_INPUT_SIZE bytes. `tile_index` is below EDN_TILES. */
edn_status_t edn_preprocess_tile(const edn_context_t *context, const edn_frame_t *frame, int tile_index,
                                 edn_quantized_t *input);

/* The same for `row_count` of the tile's EDN_TILE_HEIGHT pixel rows. `input` is still the whole tensor. */
edn_status_t edn_preprocess_rows(const edn_context_t *context, const edn_frame_t *frame, int tile_index, int first_row,
                                 int row_count, edn_quantized_t *input);

/* ---- Postprocessing ---- */

typedef enum {
    EDN_FORMAT_BAYER, /* The sensor's CFA and levels: native-endian uint16_t, or uint8_t if bayer_bits is 8. */
    EDN_FORMAT_NV12,  /* BT.709, limited range. EDN_WIDTH and EDN_HEIGHT must be even. */
    EDN_FORMAT_RGB24  /* sRGB. */
} edn_format_t;

/* The chroma samples on both sides of each tile seam. The members are private. */
typedef struct {
    uint8_t rows[EDN_TILE_ROWS][2][2][EDN_WIDTH], columns[EDN_TILE_COLUMNS][2][EDN_HEIGHT][2];
} edn_seams_t;

/* A whole output frame of EDN_WIDTH x EDN_HEIGHT pixels. */
typedef struct {
    edn_format_t format;
    void *data;
    size_t stride_bytes;
    void *chroma_data; /* The CbCr plane of NV12; unused in other formats. */
    size_t chroma_stride_bytes;
    edn_seams_t *seams; /* NULL, or the storage for edn_merge_seams. */
} edn_image_t;

/* Write the tile's region of `image` from `output`, the model's output tensor of EDN_OUTPUT_SIZE bytes. */
edn_status_t edn_postprocess_tile(const edn_context_t *context, const edn_quantized_t *output, int tile_index,
                                  const edn_image_t *image);

/* The same for `row_count` of the tile's EDN_TILE_HEIGHT pixel rows. `output` is still the whole tensor. */
edn_status_t edn_postprocess_rows(const edn_context_t *context, const edn_quantized_t *output, int tile_index,
                                  int first_row, int row_count, const edn_image_t *image);

/* Optional, after a frame's last tile. If the CFA is not BGGR, tile seams split NV12's 2x2 chroma blocks, and one tile
 * computes such a block from its overlap. This replaces them with the mean over both tiles, as Python's Stream has. */
edn_status_t edn_merge_seams(const edn_image_t *image);

/* ---- Statistics ---- */

/* Linear camera (R, G, B) from 0 to EDN_ZONE_WHITE, with digital_gain, before lens shading and white balance. */
typedef struct {
    uint32_t means[EDN_ZONE_ROWS][EDN_ZONE_COLUMNS][3];
} edn_zones_t;

/* Add one tile's contribution to `zones`, which the caller clears for each frame. Use one `zones` per thread. */
edn_status_t edn_accumulate_zones(const edn_context_t *context, const edn_quantized_t *output, int tile_index,
                                  edn_zones_t *zones);

/* ---- Recurrent state ---- */

/* A state covers the whole frame. Keep two buffers of `frame_bytes` for each: read one, write the other, and swap
 * them after the frame. If EDN_TILES is 1 they are the model's tensors, and need no copy. */
typedef struct {
    const char *input_name, *output_name;
    size_t tile_bytes, frame_bytes;
    int cell, channel_count, plane_channels;
    uint8_t initial_byte;
    bool holds_input;
} edn_state_spec_t;

/* EDN_STATE_COUNT entries, and a terminator whose input_name is NULL. */
extern const edn_state_spec_t edn_state_specs[EDN_STATE_COUNT + 1];

/* Discard the history in `frame_state`. Call it before the first frame of a stream. */
edn_status_t edn_reset_state(int state_index, void *frame_state);

/* Multiply the signal in `frame_state` by gain / previous_gain, so that a change of brightness leaves no ghost.
 * Pass the context's input_gain, or its product with the exposure time and the analog gain, in any unit. */
edn_status_t edn_rescale_state(int state_index, uint32_t previous_gain, uint32_t gain, void *frame_state);

/* Copy a tile of `frame_state` to `tensor`, the model's state input of `tile_bytes`. */
edn_status_t edn_read_state_tile(int state_index, const void *frame_state, int tile_index, void *tensor);

/* Copy the valid region of `tensor`, the model's state output, to `next_frame_state`. */
edn_status_t edn_write_state_tile(int state_index, const void *tensor, int tile_index, void *next_frame_state);

#ifdef __cplusplus
}
#endif

#endif
