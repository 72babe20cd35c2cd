/* The rig's state machine: arming, the watchdog, hard limits, the emergency stop and the latch.
 *
 * Give each received byte to hil_receive. Each tick, call hil_latch, drive the motors with
 * `torque`, read the sensors and call hil_sample. A call that returns true has left a frame to
 * send in `out`, and may have zeroed `torque`, which must then reach the motors at once.
 * Make all calls from one thread of execution, never from an interrupt.
 */
#ifndef HIL_DEVICE_H
#define HIL_DEVICE_H

#include "hil_wire.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The bits of a float64, which the host needs and the rig only repeats. */
typedef struct {
    int32_t high, low;
} hil_real;

typedef struct {
    hil_real scale; /* radians or newton metres for each count */
    int32_t limit;  /* in counts, at least 1 */
} hil_axis;

typedef struct {
    hil_real period_s;
    int32_t watchdog_ticks;  /* at least 1 */
    uint8_t sensors, motors; /* 1 to HIL_MAX_AXES of each */
    uint8_t encoder_bits;    /* 2 to 32: where the counters wrap */
    const hil_axis *axes;    /* the sensors, then the motors */
} hil_config;

typedef struct {
    /* For a port to read. */
    int32_t torque[HIL_MAX_AXES];
    hil_frame out;
    uint8_t state, fault;
    int32_t episode_tick; /* only a simulated plant has a use for it */

    /* The core's own. */
    const hil_config *config;
    hil_frame in;
    int32_t boot, epoch, tick;
    int32_t angles[HIL_MAX_AXES], pending[HIL_MAX_AXES], limits[2 * HIL_MAX_AXES];
    int32_t watchdog_ticks, late_ticks, round_trip_us;
    bool has_pending, unreported;
} hil_device;

/* `config` must outlive the device. `boot` must differ after each restart. */
void hil_init(hil_device *device, const hil_config *config, uint32_t boot);

/* `since_sample_us` is only looked at when `byte` is zero. */
bool hil_receive(hil_device *device, uint8_t byte, int32_t since_sample_us);

void hil_latch(hil_device *device);

bool hil_sample(hil_device *device, const uint32_t *encoders, bool emergency_stop);

/* Latch a fault of the port's own, such as HIL_FAULT_DRIVER. It zeroes `torque`. */
void hil_trip(hil_device *device, uint8_t fault);

/* The float64 nearest to a fraction whose terms are from 1 to 2^53. */
hil_real hil_ratio(uint64_t numerator, uint64_t denominator);

#ifdef __cplusplus
}
#endif

#endif
