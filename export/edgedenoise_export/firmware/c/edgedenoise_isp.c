/* Per-frame setup: the validation of settings, and the LUTs that they determine. */
#include "edgedenoise_internal.h"

const char *edn_get_status_message(edn_status_t status)
{
    switch (status) {
    case EDN_OK:
        return "no error";
    case EDN_ERROR_LEVELS:
        return "white_level must fit in EDN_BITS, and exceed each of black_levels by at least one code value (Q16)";
    case EDN_ERROR_GAIN:
        return "digital_gain must be from 1/256 to 4096 and max_input_gain at least 1 (Q16); no gain may be 0";
    case EDN_ERROR_WHITE_BALANCE:
        return "white_balance_gains must each be from 1/64 to 64 (Q16)";
    case EDN_ERROR_CCM:
        return "the entries of ccm must be from -16 to 16 (Q16)";
    case EDN_ERROR_BAYER_BITS:
        return "bayer_bits must be from EDN_BITS to 16";
    case EDN_ERROR_STRIDE:
        return "a stride is less than the bytes of a row, or the pointer to a plane is NULL";
    case EDN_ERROR_INDEX:
        return "tile_index, state_index or the row range is out of bounds";
    case EDN_ERROR_FORMAT:
        return "unsupported format: a raw-output model gives only Bayer, and NV12 needs an even width and height";
    }
    return "unknown status";
}

static edn_status_t validate_settings(const edn_settings_t *settings)
{
    if (settings->white_level >> 16 > EDN_MAX_LEVEL)
        return EDN_ERROR_LEVELS;
    for (int position = 0; position < 4; position++)
        if ((int64_t)settings->white_level - settings->black_levels[position] < EDN_Q16_ONE)
            return EDN_ERROR_LEVELS;
    if (settings->digital_gain < EDN_MIN_DIGITAL_GAIN || settings->digital_gain > EDN_MAX_DIGITAL_GAIN ||
        settings->max_input_gain < EDN_Q16_ONE)
        return EDN_ERROR_GAIN;
    for (int row = 0; row < 3; row++) {
        const uint32_t gain = settings->white_balance_gains[row];
        if (gain < EDN_Q16_ONE / 64 || gain > 64 * EDN_Q16_ONE)
            return EDN_ERROR_WHITE_BALANCE;
        for (int column = 0; column < 3; column++)
            if (settings->ccm[row][column] < -16 * EDN_Q16_ONE || settings->ccm[row][column] > 16 * EDN_Q16_ONE)
                return EDN_ERROR_CCM;
    }
    return settings->bayer_bits >= EDN_BITS && settings->bayer_bits <= 16 ? EDN_OK : EDN_ERROR_BAYER_BITS;
}

/* Round to nearest. `divisor` is positive. */
static int64_t divide_rounded(int64_t dividend, int64_t divisor)
{
    return (dividend + (dividend < 0 ? -divisor : divisor) / 2) / divisor;
}

/* Round towards positive infinity. `divisor` is positive. */
static int64_t divide_ceiling(int64_t dividend, int64_t divisor)
{
    return dividend / divisor + (dividend % divisor > 0);
}

/* Return the black level at `position` of the padded frame's BGGR pattern. */
static uint32_t get_black_level(const edn_settings_t *settings, int position)
{
    return settings->black_levels[position ^ (2 * EDN_BLUE_ROW + EDN_BLUE_COLUMN)];
}

/* Fill one run of levels for each code, so that the cost barely depends on the bit depth. */
static void build_input_lut(int64_t black_level, int64_t white_level, int64_t gain, uint8_t *lut)
{
    /* With a pedestal, digital gain gives the level nearest to black at least this signal, in Q31 levels. */
    const int64_t black_floor = black_level >= 65536 ? EDN_BLACK_FLOOR_Q31 * (gain - 65536) / gain : 0;
    const int64_t nearest_black_q31 = (black_level + 32768) / 65536 * (INT64_C(1) << 31);
    int64_t run_start = 0;
    for (int code = EDN_INPUT_MIN_CODE; code <= EDN_INPUT_MAX_CODE; code++) {
        int64_t run_stop = EDN_MAX_LEVEL + 1;
        if (code < EDN_INPUT_MAX_CODE) {
            const int64_t threshold = edn_input_thresholds[code - EDN_INPUT_MIN_CODE];
            const int64_t offset_q31 = divide_ceiling(threshold * (white_level - black_level), gain);
            int64_t level_q31 = black_level * 32768 + offset_q31;
            if (black_floor > 0 && offset_q31 <= black_floor)
                level_q31 = EDN_MIN(level_q31, nearest_black_q31);
            run_stop = EDN_MAX(EDN_MIN(divide_ceiling(level_q31, INT64_C(1) << 31), run_stop), run_start);
        }
        memset(lut + run_start, (uint8_t)code, (size_t)(run_stop - run_start));
        run_start = run_stop;
    }
}

/* Positions with equal black levels share a LUT, which saves cache. */
static void build_input_luts(const edn_settings_t *settings, edn_context_t *context)
{
    for (int position = 0; position < 4; position++) {
        const uint32_t black_level = get_black_level(settings, position);
        int lut_index = 0;
        while (get_black_level(settings, lut_index) != black_level)
            lut_index++;
        context->input_lut_indices[position] = (uint8_t)lut_index;
        if (lut_index == position)
            build_input_lut(black_level, settings->white_level, context->input_gain, context->input_luts[position]);
    }
}

/* Return the Q24 signal of the output byte `byte` at the Q16 `total_gain`, which includes the input gain. */
static int64_t decode_output_byte(const edn_context_t *context, int byte, uint32_t total_gain)
{
    return divide_rounded((int64_t)edn_output_lut[byte] * total_gain, (int64_t)context->input_gain * 64);
}

/* Bayer output and zone means are camera RGB: they have the digital gain, and no colour correction. */
static void build_camera_luts(const edn_settings_t *settings, edn_context_t *context)
{
    const int extra_bits = settings->bayer_bits - EDN_BITS;
    const int shift = settings->bayer_bits > 8 ? EDN_MAX(EDN_ALIGNMENT_SHIFT - extra_bits, 0) : 0;
    const int64_t max_level = ((INT64_C(1) << settings->bayer_bits) - 1) * EDN_Q16_ONE;
    const int64_t white_level = EDN_MIN((int64_t)settings->white_level << extra_bits, max_level);
    context->bayer_sample_bytes = settings->bayer_bits > 8 ? 2 : 1;
    for (int byte = 0; byte < 256; byte++) {
        const int64_t unclipped = decode_output_byte(context, byte, settings->digital_gain);
        const int64_t signal = EDN_MIN(unclipped, EDN_Q24_ONE);
        context->zone_lut[byte] = (uint32_t)divide_rounded(signal, EDN_Q24_ONE / EDN_Q16_ONE);
        for (int position = 0; position < 4; position++) {
            const int64_t black_level = (int64_t)get_black_level(settings, position) << extra_bits;
            const int64_t level = black_level + signal * (white_level - black_level) / EDN_Q24_ONE;
            context->bayer_luts[position][byte] = (uint16_t)(divide_rounded(level, EDN_Q16_ONE) << shift);
        }
    }
}

/* A digital gain above 1 precedes the highlight clip, and one below 1 follows it, so that highlights stay neutral.
 * colour_matrix gives offsets into edn_gamma_lut, in Q8. */
static void build_colour_stages(const edn_settings_t *settings, edn_context_t *context)
{
    const int64_t attenuation = EDN_MIN(settings->digital_gain, EDN_Q16_ONE);
    for (int row = 0; row < 3; row++) {
        for (int column = 0; column < 3; column++) {
            const int64_t weight = settings->monochrome ? edn_gray_weights[column] : settings->ccm[row][column];
            context->colour_matrix[row][column] =
                (int32_t)divide_rounded(weight * attenuation * EDN_GAMMA_SCALE, 1L << 24);
        }
    }
    for (int byte = 0; byte < 256; byte++) {
        const int64_t signal = decode_output_byte(context, byte, EDN_MAX(settings->digital_gain, EDN_Q16_ONE));
        for (int colour = 0; colour < 3; colour++) {
            const int64_t gain = settings->monochrome ? EDN_Q16_ONE : settings->white_balance_gains[colour];
            /* Lens shading gains are at least 1/64, so larger values clip at every pixel. */
            context->balance_luts[colour][byte] = (uint32_t)EDN_MIN(signal * gain / EDN_Q16_ONE, 64 * EDN_Q24_ONE);
        }
    }
}

/* Return whether every result of the matrix indexes edn_gamma_lut without a clamp, rounding errors included. */
static bool is_within_gamma_lut(const edn_context_t *context)
{
    for (int row = 0; row < 3; row++) {
        int32_t lowest = (EDN_GAMMA_BLACK - 2) * 256, highest = (EDN_GAMMA_BLACK + 2) * 256;
        for (int column = 0; column < 3; column++) {
            lowest += EDN_MIN(context->colour_matrix[row][column], 0);
            highest += EDN_MAX(context->colour_matrix[row][column], 0);
        }
        if (lowest < 0 || highest > 65535 * 256)
            return false;
    }
    return true;
}

/* An entry holds one input colour's contributions to R, G and B, as three 16-bit lanes. The sum of a pixel's three
 * entries is then its three indices into edn_gamma_lut: the borrows of negative contributions cancel in it. */
static void build_colour_luts(edn_context_t *context)
{
    for (int colour = 0; colour < 3; colour++) {
        for (int byte = 0; byte < 256; byte++) {
            const int64_t signal = EDN_MIN(context->balance_luts[colour][byte], EDN_Q24_ONE);
            uint64_t lanes = 0;
            for (int row = 0; row < 3; row++) {
                const int64_t offset = divide_rounded(signal * context->colour_matrix[row][colour], INT64_C(1) << 32);
                lanes += (uint64_t)(offset + (colour == 0 ? EDN_GAMMA_BLACK : 0)) << 16 * row;
            }
            context->colour_luts[colour][byte] = lanes;
        }
    }
}

edn_status_t edn_configure(edn_context_t *context, const edn_settings_t *settings)
{
    const edn_status_t status = validate_settings(settings);
    if (status != EDN_OK)
        return status;
    context->input_gain = EDN_MAX(EDN_MIN(settings->digital_gain, settings->max_input_gain), EDN_Q16_ONE);
    build_input_luts(settings, context);
    build_camera_luts(settings, context);
    build_colour_stages(settings, context);
    context->has_colour_luts = !EDN_SHADING_ROWS && is_within_gamma_lut(context);
    if (context->has_colour_luts)
        build_colour_luts(context);
    return EDN_OK;
}
