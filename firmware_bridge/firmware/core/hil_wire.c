#include "hil_wire.h"

/* msgpack's markers. */
enum {
    FIXARRAY = 0x90, ARRAY16 = 0xdc, MAX_FIXARRAY = 15,
    UINT8 = 0xcc, UINT16 = 0xcd, UINT32 = 0xce,
    INT8 = 0xd0, INT16 = 0xd1, INT32 = 0xd2
};

/* The longest message is shorter than the buffer. So unpacking stays inside the buffer whatever
 * the bytes say, and a frame that fills it is never sound. */
#if 1 + 3 + 5 * HIL_MAX_VALUES + 2 >= HIL_MAX_FRAME_BYTES
#error "HIL_MAX_FRAME_BYTES is too small"
#endif

/* CRC-16 with the polynomial 0x1021, a byte at a time and with no table. */
static uint16_t crc16(const uint8_t *bytes, uint8_t length)
{
    uint16_t crc = HIL_CRC_START;
    while (length--) {
        uint8_t x = (uint8_t)((crc >> 8) ^ *bytes++);
        x ^= (uint8_t)(x >> 4);
        crc = (uint16_t)((crc << 8) ^ ((uint16_t)x << 12) ^ ((uint16_t)x << 5) ^ x);
    }
    return crc;
}

/* The first byte of a value's shortest form. A small value is its own marker. */
static uint8_t marker_of(int32_t value)
{
    if (value > 65535) return UINT32;
    if (value > 255) return UINT16;
    if (value > 127) return UINT8;
    if (value >= -32) return (uint8_t)value;
    if (value >= -128) return INT8;
    if (value >= -32768) return INT16;
    return INT32;
}

static uint8_t bytes_after(uint8_t marker)
{
    switch (marker) {
    case UINT8: case INT8: return 1;
    case UINT16: case INT16: return 2;
    case UINT32: case INT32: return 4;
    default: return 0;
    }
}

static bool unpack(const uint8_t *at, const uint8_t *end, hil_message *message)
{
    uint8_t count = (uint8_t)(*at - FIXARRAY);
    if (*at++ == ARRAY16) {
        count = at[1];
        if (at[0] != 0 || count <= MAX_FIXARRAY || count > HIL_MAX_VALUES) return false;
        at += 2;
    } else if (count > MAX_FIXARRAY) {
        return false;
    }
    for (uint8_t i = 0; i < count; i++) {
        const uint8_t marker = *at++;
        uint8_t size = bytes_after(marker);
        uint32_t bits = (uint32_t)(int8_t)marker;
        if (size) bits = marker >= INT8 ? UINT32_MAX : 0;
        while (size--) bits = bits << 8 | *at++;
        /* This turns away other types, longer forms than needed, and what is not an int32. */
        if (marker_of((int32_t)bits) != marker) return false;
        message->values[i] = (int32_t)bits;
    }
    message->count = count;
    return at == end;
}

bool hil_decode(hil_frame *frame, uint8_t byte, hil_message *message)
{
    uint8_t *const bytes = frame->bytes;
    const uint8_t length = frame->length;
    if (byte != 0) {
        if (length < HIL_MAX_FRAME_BYTES) bytes[frame->length++] = byte;
        return false;
    }
    frame->length = 0;
    if (length < 5) return false; /* too short for one value */
    /* COBS: the first byte, and each byte that stands for a zero, says how far off the next is. */
    uint16_t at = 0;
    while (at < length) {
        const uint8_t step = bytes[at];
        bytes[at] = 0;
        at = (uint16_t)(at + step);
    }
    if (at != length || crc16(bytes + 1, (uint8_t)(length - 1)) != 0) return false;
    return unpack(bytes + 1, bytes + length - 2, message);
}

static uint8_t *pack(const hil_message *message, uint8_t *at)
{
    if (message->count > MAX_FIXARRAY) {
        *at++ = ARRAY16;
        *at++ = 0;
        *at++ = message->count;
    } else {
        *at++ = (uint8_t)(FIXARRAY + message->count);
    }
    for (uint8_t i = 0; i < message->count; i++) {
        uint32_t bits = (uint32_t)message->values[i];
        *at = marker_of(message->values[i]);
        const uint8_t size = bytes_after(*at);
        for (uint8_t byte = size; byte > 0; byte--, bits >>= 8) at[byte] = (uint8_t)bits;
        at += 1 + size;
    }
    return at;
}

void hil_encode(const hil_message *message, hil_frame *frame)
{
    uint8_t *const payload = frame->bytes + 1;
    uint8_t *end = pack(message, payload);
    const uint16_t crc = crc16(payload, (uint8_t)(end - payload));
    *end++ = (uint8_t)(crc >> 8);
    *end++ = (uint8_t)crc;
    *end = 0;
    uint8_t *link = frame->bytes;
    for (uint8_t *at = payload; at <= end; at++) {
        if (*at == 0) {
            *link = (uint8_t)(at - link);
            link = at;
        }
    }
    frame->length = (uint8_t)(end + 1 - frame->bytes);
}
