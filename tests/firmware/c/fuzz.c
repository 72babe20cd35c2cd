/* For libFuzzer. The input is a list of events, and no list may break the rig's promises. */
#include <assert.h>
#include <stddef.h>

#include "hil_device.h"

typedef struct {
    const uint8_t *at, *end;
} input;

static uint8_t byte_of(input *in) { return in->at < in->end ? *in->at++ : 0; }

static uint32_t word_of(input *in)
{
    const uint8_t first = byte_of(in);
    uint32_t word = first < 0xF0 ? first : 0;
    for (int i = 0; first >= 0xF0 && i < 4; i++) word = word << 8 | byte_of(in);
    return word;
}

static void assert_sound(const hil_frame *frame)
{
    hil_frame copy = {0};
    hil_message message;
    for (int i = 0; i < frame->length; i++) {
        assert(hil_decode(&copy, frame->bytes[i], &message) == (i == frame->length - 1));
    }
}

static void receive(hil_device *device, const hil_frame *frame)
{
    for (int i = 0; i < frame->length; i++) {
        if (hil_receive(device, frame->bytes[i], 100)) assert_sound(&device->out);
    }
}

/* Any bytes under a true CRC, which a fuzzer would hardly ever find by itself. */
static void frame_any_payload(input *in, hil_frame *frame)
{
    const int size = byte_of(in) % (HIL_MAX_FRAME_BYTES - 3);
    uint8_t *bytes = frame->bytes;
    unsigned crc = HIL_CRC_START;
    for (int i = 1; i <= size; i++) {
        crc ^= (unsigned)(bytes[i] = byte_of(in)) << 8;
        for (int bit = 0; bit < 8; bit++) crc = (crc << 1 ^ (crc & 0x8000 ? 0x1021 : 0)) & 0xFFFF;
    }
    bytes[size + 1] = (uint8_t)(crc >> 8);
    bytes[size + 2] = (uint8_t)crc;
    bytes[size + 3] = 0;
    for (int link = 0, i = 1; i <= size + 3; i++) {
        if (bytes[i] == 0) bytes[link] = (uint8_t)(i - link), link = i;
    }
    frame->length = (uint8_t)(size + 4);
}

/* A message that is most often of the right length, epoch and tick. */
static void frame_message(input *in, const hil_device *device, hil_frame *frame)
{
    const int kind = byte_of(in) % 11, flaws = byte_of(in), motors = device->config->motors;
    int count = kind == HIL_KIND_DISARM || kind == HIL_KIND_CLEAR ? 3 : 2;
    if (kind == HIL_KIND_COMMAND) count = HIL_COMMAND_HEAD + motors;
    if (kind == HIL_KIND_ARM) count = HIL_ARM_HEAD + device->config->sensors + motors;
    if (flaws % 4 == 3) count = byte_of(in) % (HIL_MAX_VALUES + 1);
    hil_message message = {(uint8_t)count, {kind}};
    for (int i = 1; i < count; i++) message.values[i] = (int32_t)word_of(in);
    if (flaws < 0xC0) {
        message.values[1] = device->epoch;
        message.values[2] = kind == HIL_KIND_COMMAND ? device->tick : device->epoch;
    }
    hil_encode(&message, frame);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input in = {data, data + size};
    hil_axis axes[2 * HIL_MAX_AXES];
    for (int i = 0; i < 2 * HIL_MAX_AXES; i++) axes[i] = (hil_axis){{1, 1}, 100 << i};
    hil_config config = {.watchdog_ticks = 3, .axes = axes};
    config.sensors = 1 + byte_of(&in) % HIL_MAX_AXES;
    config.motors = 1 + byte_of(&in) % HIL_MAX_AXES;
    config.encoder_bits = 2 + byte_of(&in) % 31;
    hil_device device;
    hil_init(&device, &config, word_of(&in));
    int silent_ticks = 0;
    while (in.at < in.end) {
        const uint8_t event = byte_of(&in), before = device.state;
        hil_frame frame = {0};
        if (event % 4 == 0) {
            frame.bytes[frame.length++] = byte_of(&in);
        } else if (event % 4 == 1) {
            frame_any_payload(&in, &frame);
        } else if (event % 4 == 2) {
            frame_message(&in, &device, &frame);
        } else {
            uint32_t encoders[HIL_MAX_AXES];
            for (int i = 0; i < config.sensors; i++) encoders[i] = word_of(&in);
            hil_latch(&device);
            if (hil_sample(&device, encoders, event == 0xFF)) assert_sound(&device.out);
            assert(event != 0xFF || device.state == HIL_STATE_FAULTED);
            assert(before != HIL_STATE_FAULTED || device.state == HIL_STATE_FAULTED);
            assert(++silent_ticks <= config.watchdog_ticks || device.state != HIL_STATE_ARMED);
        }
        if (frame.length) silent_ticks = 0;
        receive(&device, &frame);
        assert(before != HIL_STATE_FAULTED || device.state != HIL_STATE_ARMED);
        for (int i = 0; i < config.motors; i++) {
            int32_t limit = (device.state == HIL_STATE_ARMED) * axes[config.sensors + i].limit;
            assert(-limit <= device.torque[i] && device.torque[i] <= limit);
        }
    }
    return 0;
}
