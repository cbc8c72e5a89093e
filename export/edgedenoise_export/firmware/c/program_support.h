/* File and memory helpers for check.c, bench.c and example.c. The library does not use them. They exit on errors. */
#ifndef PROGRAM_SUPPORT_H
#define PROGRAM_SUPPORT_H

#include <stdio.h>

#include "edgedenoise_isp.h"

enum { FORMAT_COUNT = 3 };
/* Indexed by edn_format_t. */
extern const char *const format_names[FORMAT_COUNT];

/* An image in one allocation, with NV12's chroma rows after its luma rows. */
typedef struct {
    edn_image_t image;
    size_t row_bytes;
    int row_count;
} image_buffer_t;

void exit_with_error(const char *subject, const char *message);
void require_ok(edn_status_t status);
/* Return zeroed memory. */
void *allocate_bytes(size_t byte_count);
FILE *open_file(const char *path, const char *mode);
void read_bytes(FILE *file, void *data, size_t byte_count);

/* Read frame `frame_index`, the next of `file`, into `buffer` of EDN_FILE_FRAME_BYTES, and initialize `frame`.
 * Return false at the end of the file. */
bool read_raw_frame(FILE *file, long frame_index, uint8_t *buffer, edn_frame_t *frame);

bool is_format_supported(edn_format_t format);
/* Each row has `padding_bytes` after it. The caller frees `image.data`. */
image_buffer_t allocate_image(edn_format_t format, int bayer_bits, size_t padding_bytes);

#endif
