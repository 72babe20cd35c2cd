/* Runs the core from text: one call on each line in, and all that it shows on each line out. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hil_device.h"

static int64_t number(void)
{
    int64_t value;
    if (scanf("%" SCNd64, &value) != 1) exit(2);
    return value;
}

static hil_real real(void)
{
    const int32_t high = (int32_t)number();
    return (hil_real){high, (int32_t)number()};
}

static void print_frame(const hil_device *device)
{
    for (int i = 0; i < device->out.length; i++) printf("%02x", device->out.bytes[i]);
}

int main(void)
{
    /* On the heap and at their exact sizes, so that ASan sees any step outside them. */
    hil_device *device = malloc(sizeof *device);
    hil_frame *frame = malloc(sizeof *frame); /* a second decoder, to show what it accepts */
    hil_axis *axes = NULL;
    hil_config config = {0};
    char call[16];
    while (scanf("%15s", call) == 1) {
        if (!strcmp(call, "ratio")) {
            const uint64_t numerator = (uint64_t)number();
            const hil_real ratio = hil_ratio(numerator, (uint64_t)number());
            printf("%" PRId32 " %" PRId32, ratio.high, ratio.low);
        } else if (!strcmp(call, "init")) {
            const uint32_t boot = (uint32_t)number();
            config.period_s = real();
            config.watchdog_ticks = (int32_t)number();
            config.encoder_bits = (uint8_t)number();
            config.sensors = (uint8_t)number();
            config.motors = (uint8_t)number();
            config.axes = axes = realloc(axes, sizeof *axes * (config.sensors + config.motors));
            for (int i = 0; i < config.sensors + config.motors; i++) {
                axes[i].scale = real();
                axes[i].limit = (int32_t)number();
            }
            *frame = (hil_frame){0};
            memset(device, 0x55, sizeof *device);
            hil_init(device, &config, boot);
        } else if (!strcmp(call, "receive")) {
            const int32_t since_sample_us = (int32_t)number();
            for (int64_t left = number(); left > 0; left--) {
                const uint8_t byte = (uint8_t)number();
                hil_message message = {0};
                if (hil_decode(frame, byte, &message)) printf("[%d]", message.count);
                if (hil_receive(device, byte, since_sample_us)) print_frame(device);
            }
        } else if (!strcmp(call, "latch")) {
            hil_latch(device);
        } else if (!strcmp(call, "sample")) {
            const bool pressed = number();
            uint32_t *encoders = malloc(sizeof *encoders * config.sensors);
            for (int i = 0; i < config.sensors; i++) encoders[i] = (uint32_t)number();
            if (hil_sample(device, encoders, pressed)) print_frame(device);
            free(encoders);
        } else if (!strcmp(call, "trip")) {
            hil_trip(device, (uint8_t)number());
        } else if (!strcmp(call, "skip")) { /* days of ticks, to reach the counter's wrap */
            device->tick = (int32_t)number();
        } else {
            return 2;
        }
        printf(" | %d %d %" PRId32, device->state, device->fault, device->episode_tick);
        for (int i = 0; i < config.motors; i++) printf(" %" PRId32, device->torque[i]);
        printf("\n");
        fflush(stdout);
    }
    free(frame);
    free(axes);
    free(device);
    return 0;
}
