/* Long division, because an AVR has no float64 and software floats are not always exact. */
#include "hil_device.h"

hil_real hil_ratio(uint64_t numerator, uint64_t denominator)
{
    uint16_t exponent = 1023;
    for (; numerator < denominator; numerator <<= 1) exponent--;
    for (; numerator >= 2 * denominator; denominator <<= 1) exponent++;
    uint64_t quotient = 0; /* a leading one, 52 bits of fraction, and one to round by */
    for (uint8_t bit = 0; bit < 54; bit++, numerator <<= 1) {
        quotient <<= 1;
        if (numerator >= denominator) {
            numerator -= denominator;
            quotient++;
        }
    }
    /* Terms this small never make a tie. The leading one adds itself to the exponent. */
    const uint64_t bits = ((uint64_t)(exponent - 1) << 52) + (quotient + 1) / 2;
    return (hil_real){(int32_t)(bits >> 32), (int32_t)bits};
}
