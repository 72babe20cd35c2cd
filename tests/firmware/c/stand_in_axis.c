/* In place of axis.c, as QEMU has no PWM or encoder: a simulated arm on a second UART.
 * Each tick sends its torque, and the answer is the angle for the next tick. */
#include "axis.h"
#include "lm3s6965.h"

#define UART1 0x4000D000u

static const hil_device *rig;
static bool awaiting_angle;

static void put(int32_t value)
{
    for (int shift = 0; shift < 32; shift += 8) UART_DR(UART1) = (uint8_t)(value >> shift);
}

void axis_init(void)
{
    UART_LCRH(UART1) = UART_8_BITS_WITH_FIFO;
    UART_CTL(UART1) = UART_ON;
}

void axis_write(const hil_device *device) { rig = device; }

bool axis_read(uint32_t *encoder)
{
    *encoder = 0;
    for (int shift = 0; awaiting_angle && shift < 32; shift += 8) {
        while (UART_FR(UART1) & UART_RX_EMPTY) {}
        *encoder |= (UART_DR(UART1) & 0xFF) << shift;
    }
    put(rig->torque[0] * 4 + rig->state);
    put(rig->episode_tick);
    return awaiting_angle = true;
}

bool axis_stop_pressed(void) { return false; }
