/* A rig on an LM3S6965 (Cortex-M3) with an 8 MHz crystal.
 * Software does not replace a wired stop. This port has run on an emulator only.
 *
 *   PA0, PA1  serial, to the host       PF0  PWM; pull it down, as pins float during reset
 *   PC4, PC7  encoder A and B           PB0  direction: high for a positive torque
 *   PB2       a normally closed contact PB1  enable: high while armed; pull it down
 *             to ground; open means stop
 */
#ifndef SETTINGS_H
#define SETTINGS_H

/* `hil firmware` fills in the first seven from a task and its options. */
#define PERIOD_US 1000
#define WATCHDOG_US 20000           /* without a fresh command for this long, the motor goes off */
#define ANGLE_LIMIT_URAD 1500000    /* either side of where the arm was at reset */
#define TORQUE_LIMIT_UNM 1000000    /* in millionths of a newton metre */
#define FULL_SCALE_UNM 1000000      /* the joint's torque at full duty */
#define COUNTS_PER_TURN 4096        /* of the joint: four for each line, times any gear ratio */
#define BAUD 1000000
#define PWM_STEPS 2500              /* 20 kHz */

#define CLOCK_HZ 50000000
#define ENCODER_BITS 32

#endif
