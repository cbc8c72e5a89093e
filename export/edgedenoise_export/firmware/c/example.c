/* Denoise a raw file with ONNX Runtime's C API, and write NV12 frames, or Bayer frames for a raw-output model.
 *
 *     edn_example MODEL.onnx INPUT.raw OUTPUT [DIGITAL_GAIN [RED_GAIN GREEN_GAIN BLUE_GAIN]]
 *
 * To use another inference engine, replace open_engine, run_model and close_engine.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "program_support.h"

#if !EDN_MODEL_IS_ONNX
#error "the example runs ONNX models; export a kit with --target onnx"
#endif
#include <onnxruntime_c_api.h>

enum { TENSOR_COUNT = 1 + EDN_STATE_COUNT };

/* Tensor 0 is the image, and tensor 1 + i is state i. */
typedef struct {
    const OrtApi *api;
    OrtEnv *environment;
    OrtSession *session;
    const char *input_names[TENSOR_COUNT], *output_names[TENSOR_COUNT];
    OrtValue *input_values[TENSOR_COUNT], *output_values[TENSOR_COUNT];
    void *inputs[TENSOR_COUNT], *outputs[TENSOR_COUNT];
} engine_t;

/* One camera. Frames alternate between the two sets of state buffers. */
typedef struct {
    edn_context_t context;
    void *states[2][EDN_STATE_COUNT + 1];
    long frame_count;
} stream_t;

static void require_ort_ok(const engine_t *engine, OrtStatus *status)
{
    if (status)
        exit_with_error("ONNX Runtime", engine->api->GetErrorMessage(status));
}

/* Create a tile's NHWC tensor, and return its data. */
static void *create_tensor(const engine_t *engine, int cell, int channel_count, OrtValue **value)
{
    const int64_t shape[4] = {1, EDN_TILE_HEIGHT / cell, EDN_TILE_WIDTH / cell, channel_count};
    OrtAllocator *allocator;
    void *data;
    require_ort_ok(engine, engine->api->GetAllocatorWithDefaultOptions(&allocator));
    require_ort_ok(
        engine, engine->api->CreateTensorAsOrtValue(allocator, shape, 4, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, value));
    require_ort_ok(engine, engine->api->GetTensorMutableData(*value, &data));
    return data;
}

static void open_engine(engine_t *engine, const char *model_path)
{
    const OrtApi *api = engine->api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    OrtSessionOptions *options;
    if (!api)
        exit_with_error("ONNX Runtime", "the library is older than its header");
    require_ort_ok(engine, api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "edgedenoise", &engine->environment));
    require_ort_ok(engine, api->DisableTelemetryEvents(engine->environment));
    require_ort_ok(engine, api->CreateSessionOptions(&options));
    require_ort_ok(engine, api->CreateSession(engine->environment, model_path, options, &engine->session));
    api->ReleaseSessionOptions(options);

    engine->input_names[0] = EDN_INPUT_NAME;
    engine->output_names[0] = EDN_OUTPUT_NAME;
    engine->inputs[0] = create_tensor(engine, EDN_INPUT_CELL, EDN_INPUT_CHANNELS, &engine->input_values[0]);
    engine->outputs[0] = create_tensor(engine, EDN_OUTPUT_CELL, EDN_OUTPUT_CHANNELS, &engine->output_values[0]);
    for (int index = 1; index < TENSOR_COUNT; index++) {
        const edn_state_spec_t *spec = &edn_state_specs[index - 1];
        engine->input_names[index] = spec->input_name;
        engine->output_names[index] = spec->output_name;
        engine->inputs[index] = create_tensor(engine, spec->cell, spec->channel_count, &engine->input_values[index]);
        engine->outputs[index] = create_tensor(engine, spec->cell, spec->channel_count, &engine->output_values[index]);
    }
}

static void run_model(engine_t *engine)
{
    require_ort_ok(engine, engine->api->Run(engine->session, NULL, engine->input_names,
                                            (const OrtValue *const *)engine->input_values, TENSOR_COUNT,
                                            engine->output_names, TENSOR_COUNT, engine->output_values));
}

static void close_engine(engine_t *engine)
{
    for (int index = 0; index < TENSOR_COUNT; index++) {
        engine->api->ReleaseValue(engine->input_values[index]);
        engine->api->ReleaseValue(engine->output_values[index]);
    }
    engine->api->ReleaseSession(engine->session);
    engine->api->ReleaseEnv(engine->environment);
}

static void open_stream(stream_t *stream, const edn_settings_t *settings)
{
    require_ok(edn_configure(&stream->context, settings));
    for (int index = 0; index < EDN_STATE_COUNT; index++) {
        stream->states[0][index] = allocate_bytes(edn_state_specs[index].frame_bytes);
        stream->states[1][index] = allocate_bytes(edn_state_specs[index].frame_bytes);
        require_ok(edn_reset_state(index, stream->states[0][index]));
    }
}

/* A camera's 3A would read `zones` after each frame, and pass the new `settings` with the next. */
static void process_frame(stream_t *stream, engine_t *engine, const edn_settings_t *settings, const edn_frame_t *frame,
                          const edn_image_t *image, edn_zones_t *zones)
{
    void **states = stream->states[stream->frame_count % 2],
         **next_states = stream->states[1 - stream->frame_count % 2];
    const uint32_t previous_gain = stream->context.input_gain;
    require_ok(edn_configure(&stream->context, settings));
    for (int index = 0; index < EDN_STATE_COUNT && stream->frame_count > 0; index++)
        require_ok(edn_rescale_state(index, previous_gain, stream->context.input_gain, states[index]));

    memset(zones, 0, sizeof *zones);
    for (int tile_index = 0; tile_index < EDN_TILES; tile_index++) {
        require_ok(edn_preprocess_tile(&stream->context, frame, tile_index, engine->inputs[0]));
        for (int index = 0; index < EDN_STATE_COUNT; index++)
            require_ok(edn_read_state_tile(index, states[index], tile_index, engine->inputs[1 + index]));
        run_model(engine);
        for (int index = 0; index < EDN_STATE_COUNT; index++)
            require_ok(edn_write_state_tile(index, engine->outputs[1 + index], tile_index, next_states[index]));
        require_ok(edn_accumulate_zones(&stream->context, engine->outputs[0], tile_index, zones));
        require_ok(edn_postprocess_tile(&stream->context, engine->outputs[0], tile_index, image));
    }
    stream->frame_count++;
}

static uint32_t parse_gain(const char *text)
{
    char *end;
    const double gain = strtod(text, &end);
    if (*end || !(gain > 0 && gain <= 4096))
        exit_with_error("gain", "expected a number above 0, and at most 4096");
    return (uint32_t)EDN_Q16(gain);
}

int main(int argc, char **argv)
{
    static engine_t engine;
    static stream_t stream;
    if (argc != 4 && argc != 5 && argc != 8)
        exit_with_error("usage",
                        "edn_example MODEL.onnx INPUT.raw OUTPUT [DIGITAL_GAIN [RED_GAIN GREEN_GAIN BLUE_GAIN]]");
    edn_settings_t settings = edn_default_settings;
    if (argc > 4)
        settings.digital_gain = parse_gain(argv[4]);
    for (int index = 5; index < argc; index++)
        settings.white_balance_gains[index - 5] = parse_gain(argv[index]);
    const edn_format_t format = EDN_OUTPUT_IS_RGB ? EDN_FORMAT_NV12 : EDN_FORMAT_BAYER;
    require_ok(is_format_supported(format) ? EDN_OK : EDN_ERROR_FORMAT);

    open_stream(&stream, &settings);
    open_engine(&engine, argv[1]);
    const image_buffer_t buffer = allocate_image(format, settings.bayer_bits, 0);
    uint8_t *raw = allocate_bytes(EDN_FILE_FRAME_BYTES);
    FILE *input_file = open_file(argv[2], "rb"), *output_file = NULL;
    edn_frame_t frame;
    edn_zones_t zones;
    while (read_raw_frame(input_file, stream.frame_count, raw, &frame)) {
        process_frame(&stream, &engine, &settings, &frame, &buffer.image, &zones);
        /* Mode "x" fails if the file exists, so that a mistaken argument destroys no recording. */
        output_file = output_file ? output_file : open_file(argv[3], "wbx");
        if (fwrite(buffer.image.data, buffer.row_bytes * buffer.row_count, 1, output_file) != 1)
            exit_with_error(argv[3], strerror(errno));
    }
    if (fclose(output_file))
        exit_with_error(argv[3], strerror(errno));
    printf("wrote %ld %s frame(s) of %dx%d\n", stream.frame_count, format_names[format], EDN_WIDTH, EDN_HEIGHT);
    fclose(input_file);
    free(raw);
    free(buffer.image.data);
    close_engine(&engine);
    return EXIT_SUCCESS;
}
