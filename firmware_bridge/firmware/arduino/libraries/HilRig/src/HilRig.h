// Runs the core on an Arduino's clock and serial port. The sketch supplies the pins.
#ifndef HIL_RIG_H
#define HIL_RIG_H

#include <Arduino.h>

#include "hil_device.h"

struct HilBoard {
    // Drive each motor. While not armed, the torques are zero and the bridge should be off.
    void (*write)(const int32_t *torque, bool armed);
    // Give each encoder's count. False if counts were lost, which faults an armed rig.
    bool (*read)(uint32_t *encoders);
    bool (*stopPressed)();
};

class HilRig {
public:
    // The port must have availableForWrite(). `boot` must differ after each restart.
    void begin(Stream &port, const HilBoard &board, const hil_config *config, uint32_t periodUs,
               uint32_t boot);
    // Call this from loop(), as often as possible. It never waits.
    void poll();

private:
    void tick();
    void write();
    void send();

    Stream *port_;
    HilBoard board_;
    hil_device device_;
    uint32_t periodUs_, tickAtUs_;
};

#endif
