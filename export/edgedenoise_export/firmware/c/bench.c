/* Time the library on one core, on the first golden frame, and print one line of JSON.
 *
 * Each time is the median for a whole frame. postprocess_ms is for the format that the argument names: by default
 * RGB24, or Bayer for a raw-output model.
 */
#define _POSIX_C_SOURCE 199309L
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "golden_settings.h"
#include "program_support.h"

enum { REPEAT_COUNT = 21 };

typedef struct {
    edn_context_t context;
    edn_frame_t frame;
    edn_quantized_t *input, *outputs[EDN_TILES];
    edn_image_t image;
    uint8_t *frame_state, *state_tensor;
} workload_t;

static void run_configure(workload_t *workload)
{
    require_ok(edn_configure(&workload->context, &edn_golden_settings[0]));
}

static void run_preprocess(workload_t *workload)
{
    require_ok(edn_init_frame(&workload->frame, workload->frame.data, workload->frame.stride_bytes));
    for (int tile_index = 0; tile_index < EDN_TILES; tile_index++)
        require_ok(edn_preprocess_tile(&workload->context, &workload->frame, tile_index, workload->input));
}

static void run_postprocess(workload_t *workload)
{
    for (int tile_index = 0; tile_index < EDN_TILES; tile_index++)
        require_ok(
            edn_postprocess_tile(&workload->context, workload->outputs[tile_index], tile_index, &workload->image));
}

static void run_zones(workload_t *workload)
{
    edn_zones_t zones = {0};
    for (int tile_index = 0; tile_index < EDN_TILES; tile_index++)
        require_ok(edn_accumulate_zones(&workload->context, workload->outputs[tile_index], tile_index, &zones));
}

static void run_state_copies(workload_t *workload)
{
    for (int tile_index = 0; tile_index < EDN_TILES; tile_index++) {
        for (int index = 0; index < EDN_STATE_COUNT; index++) {
            require_ok(edn_read_state_tile(index, workload->frame_state, tile_index, workload->state_tensor));
            require_ok(edn_write_state_tile(index, workload->state_tensor, tile_index, workload->frame_state));
        }
    }
}

/* CPU time excludes the intervals in which other processes have the core. */
static double get_cpu_time_ms(void)
{
    struct timespec time;
    if (clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time))
        exit_with_error("clock_gettime", "this system has no CLOCK_THREAD_CPUTIME_ID");
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static int compare_durations(const void *first, const void *second)
{
    return (*(const double *)first > *(const double *)second) - (*(const double *)first < *(const double *)second);
}

static double measure_median_ms(void (*run_stage)(workload_t *), workload_t *workload)
{
    double durations_ms[REPEAT_COUNT];
    for (int repeat = 0; repeat < REPEAT_COUNT; repeat++) {
        const double start_ms = get_cpu_time_ms();
        run_stage(workload);
        durations_ms[repeat] = get_cpu_time_ms() - start_ms;
    }
    qsort(durations_ms, REPEAT_COUNT, sizeof *durations_ms, compare_durations);
    return durations_ms[REPEAT_COUNT / 2];
}

static edn_format_t parse_format(const char *name)
{
    int format = 0;
    while (format < FORMAT_COUNT && strcmp(name, format_names[format]))
        format++;
    if (format == FORMAT_COUNT)
        exit_with_error("FORMAT", "expected rgb24, nv12 or bayer");
    require_ok(is_format_supported((edn_format_t)format) ? EDN_OK : EDN_ERROR_FORMAT);
    return (edn_format_t)format;
}

/* The buffers stay allocated until the program exits. */
static void load_workload(workload_t *workload)
{
    static uint8_t *raw;
    FILE *raw_file = open_file("golden_raw.bin", "rb"), *output_file = open_file("golden_output.bin", "rb");
    raw = allocate_bytes(EDN_FILE_FRAME_BYTES);
    read_raw_frame(raw_file, 0, raw, &workload->frame);
    workload->input = allocate_bytes(EDN_INPUT_SIZE);
    for (int tile_index = 0; tile_index < EDN_TILES; tile_index++) {
        workload->outputs[tile_index] = allocate_bytes(EDN_OUTPUT_SIZE);
        read_bytes(output_file, workload->outputs[tile_index], EDN_OUTPUT_SIZE);
    }
    size_t state_bytes = 1;
    for (int index = 0; index < EDN_STATE_COUNT; index++)
        state_bytes += edn_state_specs[index].frame_bytes;
    workload->frame_state = allocate_bytes(state_bytes);
    workload->state_tensor = allocate_bytes(state_bytes);
    fclose(raw_file);
    fclose(output_file);
}

int main(int argc, char **argv)
{
    static workload_t workload;
    const edn_format_t selected_format = parse_format(argc > 1 ? argv[1] : EDN_OUTPUT_IS_RGB ? "rgb24" : "bayer");
    load_workload(&workload);
    printf("{\"width\": %d, \"height\": %d, \"tiles\": %d, \"format\": \"%s\"", EDN_WIDTH, EDN_HEIGHT, EDN_TILES,
           format_names[selected_format]);
    printf(", \"configure_ms\": %.3f", measure_median_ms(run_configure, &workload));
    printf(", \"preprocess_ms\": %.3f", measure_median_ms(run_preprocess, &workload));
    for (int format = 0; format < FORMAT_COUNT; format++) {
        if (!is_format_supported((edn_format_t)format))
            continue;
        workload.image = allocate_image((edn_format_t)format, edn_golden_settings[0].bayer_bits, 0).image;
        const double duration_ms = measure_median_ms(run_postprocess, &workload);
        free(workload.image.data);
        if (format == (int)selected_format)
            printf(", \"postprocess_ms\": %.3f", duration_ms);
        printf(", \"postprocess_%s_ms\": %.3f", format_names[format], duration_ms);
    }
    printf(", \"zones_ms\": %.3f", measure_median_ms(run_zones, &workload));
    /* A single tile needs no copies: its state buffers are the model's tensors. */
    printf(", \"state_ms\": %.3f}\n", EDN_TILES > 1 ? measure_median_ms(run_state_copies, &workload) : 0.0);
    return EXIT_SUCCESS;
}
