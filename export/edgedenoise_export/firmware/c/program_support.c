#include "program_support.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

const char *const format_names[FORMAT_COUNT] = {"bayer", "nv12", "rgb24"};

void exit_with_error(const char *subject, const char *message)
{
    fprintf(stderr, "error: %s: %s\n", subject, message);
    exit(EXIT_FAILURE);
}

void require_ok(edn_status_t status)
{
    if (status != EDN_OK)
        exit_with_error("edgedenoise", edn_get_status_message(status));
}

void *allocate_bytes(size_t byte_count)
{
    void *data = calloc(byte_count, 1);
    if (!data)
        exit_with_error("calloc", "out of memory");
    return data;
}

FILE *open_file(const char *path, const char *mode)
{
    FILE *file = fopen(path, mode);
    if (!file)
        exit_with_error(path, strerror(errno));
    return file;
}

void read_bytes(FILE *file, void *data, size_t byte_count)
{
    if (fread(data, 1, byte_count, file) != byte_count)
        exit_with_error("fread", "a file is truncated, or is from another export");
}

bool read_raw_frame(FILE *file, long frame_index, uint8_t *buffer, edn_frame_t *frame)
{
    /* Skipping by reading also works on a pipe. */
    int64_t skip_bytes = frame_index == 0 ? EDN_FILE_HEADER_BYTES : EDN_FILE_PADDING_BYTES;
    while (skip_bytes > 0 && getc(file) != EOF)
        skip_bytes--;
    const size_t byte_count = fread(buffer, 1, EDN_FILE_FRAME_BYTES, file);
    if (byte_count == 0 && frame_index > 0 && !ferror(file))
        return false;
    if (byte_count != EDN_FILE_FRAME_BYTES) {
        char message[160];
        snprintf(message, sizeof message, "frame %ld has %lu bytes, but this kit's %dx%d frames have %lu",
                 frame_index + 1, (unsigned long)byte_count, EDN_WIDTH, EDN_HEIGHT,
                 (unsigned long)EDN_FILE_FRAME_BYTES);
        exit_with_error("raw file", message);
    }
    require_ok(edn_init_frame(frame, buffer + EDN_FILE_METADATA_ROWS * EDN_STRIDE_BYTES, EDN_STRIDE_BYTES));
    return true;
}

bool is_format_supported(edn_format_t format)
{
    return format == EDN_FORMAT_BAYER || (format == EDN_FORMAT_NV12 ? EDN_HAS_NV12 : EDN_OUTPUT_IS_RGB);
}

image_buffer_t allocate_image(edn_format_t format, int bayer_bits, size_t padding_bytes)
{
    const size_t pixel_bytes = format == EDN_FORMAT_RGB24 ? 3 : format == EDN_FORMAT_BAYER && bayer_bits > 8 ? 2 : 1;
    const size_t row_bytes = pixel_bytes * EDN_WIDTH, stride_bytes = row_bytes + padding_bytes;
    const int row_count = EDN_HEIGHT + (format == EDN_FORMAT_NV12 ? EDN_HEIGHT / 2 : 0);
    uint8_t *data = allocate_bytes(stride_bytes * row_count);
    const edn_image_t image = {format, data, stride_bytes, data + stride_bytes * EDN_HEIGHT, stride_bytes, NULL};
    const image_buffer_t buffer = {image, row_bytes, row_count};
    return buffer;
}
