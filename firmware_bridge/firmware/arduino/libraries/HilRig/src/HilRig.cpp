#include "HilRig.h"

void HilRig::begin(Stream &port, const HilBoard &board, const hil_config *config,
                   uint32_t periodUs, uint32_t boot)
{
    port_ = &port;
    board_ = board;
    periodUs_ = periodUs;
    hil_init(&device_, config, boot);
    write();
    tickAtUs_ = micros();
}

void HilRig::poll()
{
    // One frame at most, so that a flood of bytes cannot hold up the tick.
    for (uint8_t taken = 0; taken < 32; taken++) {
        const int byte = port_->read();
        if (byte < 0) break;
        if (hil_receive(&device_, byte, byte ? 0 : micros() - tickAtUs_)) send();
        if (byte == 0) break;
    }
    const uint32_t elapsedUs = micros() - tickAtUs_;
    if (elapsedUs >= periodUs_) {
        // Time lost to a stall is given up, not made up with a burst of ticks.
        tickAtUs_ += elapsedUs < 2 * periodUs_ ? periodUs_ : elapsedUs;
        tick();
    }
}

void HilRig::tick()
{
    hil_latch(&device_);
    write();
    uint32_t encoders[HIL_MAX_AXES];
    if (!board_.read(encoders) && device_.state == HIL_STATE_ARMED) {
        hil_trip(&device_, HIL_FAULT_DRIVER);
    }
    if (hil_sample(&device_, encoders, board_.stopPressed())) send();
}

void HilRig::write() { board_.write(device_.torque, device_.state == HIL_STATE_ARMED); }

void HilRig::send()
{
    if (device_.state != HIL_STATE_ARMED) write();
    // A frame that does not fit is dropped, as waiting would stop the clock.
    if (port_->availableForWrite() >= device_.out.length) {
        port_->write(device_.out.bytes, device_.out.length);
    }
}
