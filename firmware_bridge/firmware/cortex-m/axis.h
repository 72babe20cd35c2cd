/* The motor and the encoder. To use other hardware, replace axis.c. */
#ifndef AXIS_H
#define AXIS_H

#include "hil_device.h"

/* Leaves the motor off. */
void axis_init(void);

/* Drive the motor with the device's torque, and switch the bridge off unless it is armed. */
void axis_write(const hil_device *device);

/* Called once a tick, after axis_write. False if counts were lost. */
bool axis_read(uint32_t *encoder);

bool axis_stop_pressed(void);

#endif
