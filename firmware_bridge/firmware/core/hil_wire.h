/* Messages to bytes and back: msgpack int32 arrays, a CRC, and COBS. */
#ifndef HIL_WIRE_H
#define HIL_WIRE_H

#include <stdbool.h>
#include <stdint.h>

#include "hil_protocol.h"

typedef struct {
    uint8_t count;
    int32_t values[HIL_MAX_VALUES];
} hil_message;

typedef struct {
    uint8_t length;
    uint8_t bytes[HIL_MAX_FRAME_BYTES];
} hil_frame;

/* Add a byte to `frame`. True if it ended a sound message, which is then in `message`. */
bool hil_decode(hil_frame *frame, uint8_t byte, hil_message *message);

/* Make the frame for a message, with its closing zero. */
void hil_encode(const hil_message *message, hil_frame *frame);

#endif
