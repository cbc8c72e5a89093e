/* Compare the library with the golden sequence, which Python's Stream produced. It needs no NPU. */
#include <stdlib.h>
#include <string.h>

#include "golden_settings.h"
#include "program_support.h"

/* Both are odd, so that rows are unaligned and row ranges split cells. */
enum { PADDING_BYTES = 5, RANGE_ROWS = 37 };

/* One golden file, and the largest difference from it so far. */
typedef struct {
    const char *name;
    FILE *file;
    int64_t tolerance, max_error;
} comparison_t;

static comparison_t open_comparison(const char *name, int64_t tolerance)
{
    char path[32];
    snprintf(path, sizeof path, "golden_%s.bin", name);
    const comparison_t comparison = {name, open_file(path, "rb"), tolerance, 0};
    return comparison;
}

/* Compare `count` native-endian samples with the next little-endian samples of the file, without `shift` LSBs. */
static void compare_samples(comparison_t *comparison, const void *samples, size_t count, size_t sample_bytes, int shift)
{
    const uint16_t byte_order_mark = 1;
    const bool is_little_endian = *(const uint8_t *)&byte_order_mark;
    uint8_t *expected = allocate_bytes(count * sample_bytes);
    read_bytes(comparison->file, expected, count * sample_bytes);
    for (size_t offset = 0; offset < count * sample_bytes; offset += sample_bytes) {
        int64_t difference = 0;
        for (size_t byte = sample_bytes; byte-- > 0;) {
            const size_t native_byte = is_little_endian ? byte : sample_bytes - 1 - byte;
            difference = 256 * difference + ((const uint8_t *)samples)[offset + native_byte] - expected[offset + byte];
        }
        const int64_t error = (llabs(difference) + (1 << shift) - 1) >> shift;
        comparison->max_error = error > comparison->max_error ? error : comparison->max_error;
    }
    free(expected);
}

/* Print the result, and return whether it is a pass. */
static bool finish_comparison(comparison_t *comparison)
{
    const bool has_passed = comparison->max_error <= comparison->tolerance && getc(comparison->file) == EOF;
    printf("%-6s %s: max error %ld, tolerance %ld\n", comparison->name, has_passed ? "ok" : "FAILED",
           (long)comparison->max_error, (long)comparison->tolerance);
    fclose(comparison->file);
    return has_passed;
}

static int count_range_rows(int first_row)
{
    return EDN_TILE_HEIGHT - first_row < RANGE_ROWS ? EDN_TILE_HEIGHT - first_row : RANGE_ROWS;
}

static bool check_preprocessing(edn_context_t *context)
{
    comparison_t comparison = open_comparison("input", 0);
    FILE *raw_file = open_file("golden_raw.bin", "rb");
    uint8_t *raw = allocate_bytes(EDN_FILE_FRAME_BYTES);
    edn_quantized_t *input = allocate_bytes(EDN_INPUT_SIZE);
    for (int frame_index = 0; frame_index < EDN_GOLDEN_FRAMES; frame_index++) {
        edn_frame_t frame;
        require_ok(edn_configure(context, &edn_golden_settings[frame_index]));
        if (!read_raw_frame(raw_file, frame_index, raw, &frame))
            exit_with_error("golden_raw.bin", "the file is truncated");
        for (int tile_index = 0; tile_index < EDN_TILES; tile_index++) {
            for (int row = 0; row < EDN_TILE_HEIGHT; row += RANGE_ROWS)
                require_ok(edn_preprocess_rows(context, &frame, tile_index, row, count_range_rows(row), input));
            compare_samples(&comparison, input, EDN_INPUT_SIZE, 1, 0);
        }
    }
    free(input);
    free(raw);
    fclose(raw_file);
    return finish_comparison(&comparison);
}

static bool check_postprocessing(edn_context_t *context, edn_format_t format)
{
    comparison_t comparison = open_comparison(format_names[format], 1);
    FILE *output_file = open_file("golden_output.bin", "rb");
    edn_quantized_t *output = allocate_bytes(EDN_OUTPUT_SIZE);
    for (int frame_index = 0; frame_index < EDN_GOLDEN_FRAMES; frame_index++) {
        const int bayer_bits = edn_golden_settings[frame_index].bayer_bits;
        image_buffer_t buffer = allocate_image(format, bayer_bits, PADDING_BYTES);
        buffer.image.seams = allocate_bytes(sizeof(edn_seams_t));
        require_ok(edn_configure(context, &edn_golden_settings[frame_index]));
        for (int tile_index = 0; tile_index < EDN_TILES; tile_index++) {
            read_bytes(output_file, output, EDN_OUTPUT_SIZE);
            for (int row = 0; row < EDN_TILE_HEIGHT; row += RANGE_ROWS)
                require_ok(
                    edn_postprocess_rows(context, output, tile_index, row, count_range_rows(row), &buffer.image));
        }
        if (format == EDN_FORMAT_NV12)
            require_ok(edn_merge_seams(&buffer.image));
        const size_t sample_bytes = format == EDN_FORMAT_BAYER && bayer_bits > 8 ? 2 : 1;
        const int shift = sample_bytes == 2 ? edn_golden_bayer_shifts[frame_index] : 0;
        for (int y = 0; y < buffer.row_count; y++)
            compare_samples(&comparison, (uint8_t *)buffer.image.data + y * buffer.image.stride_bytes,
                            buffer.row_bytes / sample_bytes, sample_bytes, shift);
        free(buffer.image.seams);
        free(buffer.image.data);
    }
    free(output);
    fclose(output_file);
    return finish_comparison(&comparison);
}

static bool check_zones(edn_context_t *context)
{
    comparison_t comparison = open_comparison("zones", EDN_ZONE_WHITE / 4096);
    FILE *output_file = open_file("golden_output.bin", "rb");
    edn_quantized_t *output = allocate_bytes(EDN_OUTPUT_SIZE);
    for (int frame_index = 0; frame_index < EDN_GOLDEN_FRAMES; frame_index++) {
        edn_zones_t zones = {0};
        require_ok(edn_configure(context, &edn_golden_settings[frame_index]));
        for (int tile_index = 0; tile_index < EDN_TILES; tile_index++) {
            read_bytes(output_file, output, EDN_OUTPUT_SIZE);
            require_ok(edn_accumulate_zones(context, output, tile_index, &zones));
        }
        compare_samples(&comparison, zones.means, sizeof zones.means / sizeof(uint32_t), sizeof(uint32_t), 0);
    }
    free(output);
    fclose(output_file);
    return finish_comparison(&comparison);
}

/* The file has each state input and then its output, in the order of frames, tiles and states. */
static bool check_states(edn_context_t *context)
{
    comparison_t comparison = open_comparison("state", 0);
    void *states[2][EDN_STATE_COUNT + 1];
    uint32_t previous_gain = EDN_Q16_ONE;
    for (int index = 0; index < EDN_STATE_COUNT; index++) {
        states[0][index] = allocate_bytes(edn_state_specs[index].frame_bytes);
        states[1][index] = allocate_bytes(edn_state_specs[index].frame_bytes);
    }
    for (int frame_index = 0; frame_index < EDN_GOLDEN_FRAMES; frame_index++) {
        void **current = states[frame_index % 2], **next = states[1 - frame_index % 2];
        require_ok(edn_configure(context, &edn_golden_settings[frame_index]));
        for (int index = 0; index < EDN_STATE_COUNT; index++)
            require_ok(frame_index == 0 ? edn_reset_state(index, current[index])
                                        : edn_rescale_state(index, previous_gain, context->input_gain, current[index]));
        previous_gain = context->input_gain;
        for (int tile_index = 0; tile_index < EDN_TILES; tile_index++) {
            for (int index = 0; index < EDN_STATE_COUNT; index++) {
                const size_t tile_bytes = edn_state_specs[index].tile_bytes;
                void *tensor = allocate_bytes(tile_bytes);
                require_ok(edn_read_state_tile(index, current[index], tile_index, tensor));
                compare_samples(&comparison, tensor, tile_bytes, 1, 0);
                read_bytes(comparison.file, tensor, tile_bytes);
                require_ok(edn_write_state_tile(index, tensor, tile_index, next[index]));
                free(tensor);
            }
        }
    }
    for (int index = 0; index < EDN_STATE_COUNT; index++) {
        free(states[0][index]);
        free(states[1][index]);
    }
    return finish_comparison(&comparison);
}

int main(void)
{
    static edn_context_t context;
    bool has_passed = check_preprocessing(&context);
    for (int format = 0; format < FORMAT_COUNT; format++)
        if (is_format_supported((edn_format_t)format))
            has_passed &= check_postprocessing(&context, (edn_format_t)format);
    has_passed &= check_zones(&context);
    if (EDN_STATE_COUNT > 0)
        has_passed &= check_states(&context);
    return has_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
