/* Its twin in Python is hil_bridge/device.py, and a test holds the two together. */
#include "hil_device.h"

static int32_t next(int32_t counter) { return (int32_t)(((uint32_t)counter + 1) & INT32_MAX); }

static int32_t smaller(int32_t a, int32_t b) { return a < b ? a : b; }

static uint8_t axes_of(const hil_device *device)
{
    return (uint8_t)(device->config->sensors + device->config->motors);
}

/* Every change of state zeroes the torque and makes all earlier messages stale. */
static void enter(hil_device *device, uint8_t state, uint8_t fault)
{
    device->state = state;
    device->fault = fault;
    device->epoch = next(device->epoch);
    device->tick = -1;
    device->episode_tick = HIL_NO_EPISODE;
    for (uint8_t i = 0; i < HIL_MAX_AXES; i++) device->torque[i] = device->pending[i] = 0;
    /* An arming stands for a fresh command of zero, so that tick 0 is not late. */
    device->has_pending = state == HIL_STATE_ARMED;
    device->round_trip_us = 0;
    device->unreported = state == HIL_STATE_FAULTED;
}

void hil_init(hil_device *device, const hil_config *config, uint32_t boot)
{
    *device = (hil_device){.config = config};
    device->boot = (int32_t)(boot & INT32_MAX);
    device->epoch = (int32_t)(boot * HIL_EPOCH_SPREAD);
    enter(device, HIL_STATE_DISARMED, HIL_FAULT_NONE);
}

void hil_trip(hil_device *device, uint8_t fault)
{
    /* The first fault stays, but the watchdog's, which a host may clear. */
    if (device->fault == HIL_FAULT_NONE || device->fault == HIL_FAULT_WATCHDOG) {
        enter(device, HIL_STATE_FAULTED, fault);
    }
}

static void put(hil_message *message, int32_t value) { message->values[message->count++] = value; }

static void put_all(hil_message *message, const int32_t *values, uint8_t count)
{
    while (count--) put(message, *values++);
}

static void begin(hil_message *message, int32_t kind, int32_t second)
{
    message->count = 0;
    put(message, kind);
    put(message, second);
}

static void make_status(const hil_device *device, hil_message *message, int32_t tag)
{
    begin(message, HIL_KIND_STATUS, tag);
    put(message, device->boot);
    put(message, device->epoch);
    put(message, device->state);
    put(message, device->fault);
    put(message, device->tick);
    put_all(message, device->angles, device->config->sensors);
}

void hil_latch(hil_device *device)
{
    device->tick = next(device->tick);
    if (device->episode_tick >= 0) device->episode_tick = next(device->episode_tick);
    if (device->has_pending) {
        for (uint8_t i = 0; i < HIL_MAX_AXES; i++) device->torque[i] = device->pending[i];
        device->has_pending = false;
        device->late_ticks = 0;
    } else if (device->state == HIL_STATE_ARMED) {
        device->round_trip_us = HIL_LATE;
        if (++device->late_ticks >= device->watchdog_ticks) hil_trip(device, HIL_FAULT_WATCHDOG);
    }
}

bool hil_sample(hil_device *device, const uint32_t *encoders, bool emergency_stop)
{
    const hil_config *config = device->config;
    const uint32_t half = (uint32_t)1 << (config->encoder_bits - 1);
    if (emergency_stop) hil_trip(device, HIL_FAULT_EMERGENCY_STOP);
    for (uint8_t i = 0; i < config->sensors; i++) {
        const uint32_t before = (uint32_t)device->angles[i];
        const uint32_t step = ((encoders[i] - before + half) & (2 * half - 1)) - half;
        const int32_t angle = device->angles[i] = (int32_t)(before + step);
        /* An arm that coasts past its limit after a timeout needs the operator too. */
        const bool watched = device->state == HIL_STATE_ARMED || device->fault == HIL_FAULT_WATCHDOG;
        if (watched && (angle > device->limits[i] || angle < -device->limits[i])) {
            hil_trip(device, HIL_FAULT_ANGLE_LIMIT);
        }
    }
    hil_message message;
    if (device->state == HIL_STATE_ARMED) {
        begin(&message, HIL_KIND_SAMPLE, device->epoch);
        put(&message, device->tick);
        put(&message, device->round_trip_us);
        put_all(&message, device->angles, config->sensors);
        put_all(&message, device->torque, config->motors);
    } else if (device->unreported) {
        device->unreported = false;
        make_status(device, &message, HIL_UNASKED);
    } else {
        return false;
    }
    hil_encode(&message, &device->out);
    return true;
}

static void command(hil_device *device, const int32_t *values, int32_t since_sample_us)
{
    const bool fresh = values[1] == device->epoch && values[2] == device->tick;
    if (!fresh || device->has_pending || device->state != HIL_STATE_ARMED) return;
    for (uint8_t i = 0; i < device->config->motors; i++) {
        const int32_t limit = device->limits[device->config->sensors + i];
        const int32_t torque = values[HIL_COMMAND_HEAD + i];
        device->pending[i] = torque < -limit ? -limit : smaller(torque, limit);
    }
    device->has_pending = true;
    device->episode_tick = values[3];
    device->round_trip_us = since_sample_us;
}

static bool arm(hil_device *device, const hil_message *message)
{
    const int32_t *values = message->values;
    if (device->state != HIL_STATE_DISARMED || values[2] != device->epoch) return false;
    for (uint8_t i = 3; i < message->count; i++) {
        if (values[i] < 1) return false;
    }
    device->watchdog_ticks = smaller(values[3], device->config->watchdog_ticks);
    for (uint8_t i = 0; i < axes_of(device); i++) {
        device->limits[i] = smaller(values[HIL_ARM_HEAD + i], device->config->axes[i].limit);
    }
    enter(device, HIL_STATE_ARMED, HIL_FAULT_NONE);
    return true;
}

static void leave(hil_device *device, uint8_t state, int32_t epoch)
{
    if (device->state == state && epoch == device->epoch) {
        enter(device, HIL_STATE_DISARMED, HIL_FAULT_NONE);
    }
}

static void make_info(const hil_config *config, hil_message *message, int32_t tag)
{
    begin(message, HIL_KIND_INFO, tag);
    put(message, HIL_VERSION);
    put(message, config->period_s.high);
    put(message, config->period_s.low);
    put(message, config->watchdog_ticks);
    put(message, 0); /* firmware never runs in lockstep */
    put(message, config->sensors);
    put(message, config->motors);
}

static void make_axis(const hil_axis *axis, hil_message *message, int32_t tag)
{
    begin(message, HIL_KIND_AXIS, tag);
    put(message, axis->scale.high);
    put(message, axis->scale.low);
    put(message, axis->limit);
}

/* Obey a message. True if it has been overwritten with a reply. */
static bool obey(hil_device *device, hil_message *message, int32_t since_sample_us)
{
    const int32_t *values = message->values;
    const int32_t tag = values[1];
    const uint8_t count = message->count, axes = axes_of(device);
    switch (values[0]) {
    case HIL_KIND_COMMAND:
        if (count != HIL_COMMAND_HEAD + device->config->motors) return false;
        command(device, values, since_sample_us);
        return false;
    case HIL_KIND_HELLO:
        if (count != 2) return false;
        make_info(device->config, message, tag);
        return true;
    case HIL_KIND_DESCRIBE:
        if (count != 3 || values[2] < 0 || values[2] >= axes) return false;
        make_axis(&device->config->axes[values[2]], message, tag);
        return true;
    case HIL_KIND_PING:
        message->values[0] = HIL_KIND_PONG;
        return count <= HIL_SAMPLE_HEAD + axes;
    case HIL_KIND_QUERY:
        if (count != 2) return false;
        break;
    case HIL_KIND_ARM:
        if (count != HIL_ARM_HEAD + axes || arm(device, message)) return false;
        break;
    case HIL_KIND_DISARM:
        if (count != 3) return false;
        leave(device, HIL_STATE_ARMED, values[2]);
        break;
    case HIL_KIND_CLEAR:
        if (count != 3) return false;
        leave(device, HIL_STATE_FAULTED, values[2]);
        break;
    case HIL_KIND_STOP:
        if (count != 2) return false;
        hil_trip(device, HIL_FAULT_STOPPED);
        break;
    default:
        return false;
    }
    make_status(device, message, tag);
    return true;
}

bool hil_receive(hil_device *device, uint8_t byte, int32_t since_sample_us)
{
    hil_message message;
    if (!hil_decode(&device->in, byte, &message) || message.count < 2) return false;
    if (!obey(device, &message, since_sample_us)) return false;
    hil_encode(&message, &device->out);
    return true;
}
