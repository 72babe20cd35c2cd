/* Turns a port's block of settings into the core's config, for one encoder and one motor.
 * Include it after that block, with PWM_STEPS (the count at full duty) and ENCODER_BITS. */
#ifndef HIL_ONE_AXIS_H
#define HIL_ONE_AXIS_H

#include "hil_device.h"

/* Limits round down. */
#define HIL_ANGLE_LIMIT (1ULL * ANGLE_LIMIT_URAD * COUNTS_PER_TURN / 6283186)
#define HIL_TORQUE_LIMIT (1ULL * TORQUE_LIMIT_UNM * PWM_STEPS / FULL_SCALE_UNM)
#define HIL_WATCHDOG_TICKS (WATCHDOG_US / PERIOD_US)

#if HIL_WATCHDOG_TICKS < 1
#error "WATCHDOG_US must be at least PERIOD_US"
#endif
#if HIL_TORQUE_LIMIT < 1 || TORQUE_LIMIT_UNM > FULL_SCALE_UNM
#error "TORQUE_LIMIT_UNM must be from one step of the PWM up to FULL_SCALE_UNM"
#endif
#if HIL_ANGLE_LIMIT < 1 || HIL_ANGLE_LIMIT > 2147483647
#error "ANGLE_LIMIT_URAD must be at least one count, and fit 31 bits of counts"
#endif

static const hil_config *hil_one_axis_config(void)
{
    static hil_axis axes[2];
    static hil_config config;
    /* The first fraction is two pi, to the last bit of a float64. */
    axes[0].scale = hil_ratio(491701844, 78256779ULL * COUNTS_PER_TURN);
    axes[0].limit = (int32_t)HIL_ANGLE_LIMIT;
    axes[1].scale = hil_ratio(FULL_SCALE_UNM, 1000000ULL * PWM_STEPS);
    axes[1].limit = (int32_t)HIL_TORQUE_LIMIT;
    config.period_s = hil_ratio(PERIOD_US, 1000000);
    config.watchdog_ticks = HIL_WATCHDOG_TICKS;
    config.sensors = config.motors = 1;
    config.encoder_bits = ENCODER_BITS;
    config.axes = axes;
    return &config;
}

#endif
