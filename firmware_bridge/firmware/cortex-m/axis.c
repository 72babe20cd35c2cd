#include "axis.h"

#include "lm3s6965.h"
#include "settings.h"

#define DIRECTION_PIN BIT(0) /* these three on port B */
#define ENABLE_PIN BIT(1)
#define STOP_PIN BIT(2)
#define ENCODER_PINS (BIT(4) | BIT(7))
#define PWM_PIN BIT(0)

#define HIGH_AT_LOAD 0x0Cu
#define LOW_AT_COMPARE 0x80u
#define PHASE_ERROR BIT(3)

void axis_init(void)
{
    SYSCTL_RCGC0 |= BIT(20);                  /* PWM */
    SYSCTL_RCGC1 |= BIT(8);                   /* QEI0 */
    SYSCTL_RCGC2 |= BIT(1) | BIT(2) | BIT(5); /* ports B, C and F */
    for (int wait = 0; wait < 3; wait++) (void)SYSCTL_RCGC2; /* for those clocks to start */

    GPIO_DIR(PORT_B) |= DIRECTION_PIN | ENABLE_PIN;
    GPIO_DATA(PORT_B, DIRECTION_PIN | ENABLE_PIN) = 0;
    GPIO_PUR(PORT_B) |= STOP_PIN;
    GPIO_DEN(PORT_B) |= DIRECTION_PIN | ENABLE_PIN | STOP_PIN;

    PWM_ENABLE = 0;
    PWM0_LOAD = PWM_STEPS - 1;
    PWM0_CTL = 1; /* count down */
    GPIO_AFSEL(PORT_F) |= PWM_PIN;
    GPIO_DEN(PORT_F) |= PWM_PIN;

    GPIO_AFSEL(PORT_C) |= ENCODER_PINS;
    GPIO_PUR(PORT_C) |= ENCODER_PINS;
    GPIO_DEN(PORT_C) |= ENCODER_PINS;
    QEI0_MAXPOS = UINT32_MAX;
    /* Only A's edges are counted, as an erratum of this family concerns counting both. */
    QEI0_CTL = 1;
}

void axis_write(const hil_device *device)
{
    const int32_t torque = device->torque[0];
    const uint32_t duty = (uint32_t)(torque < 0 ? -torque : torque);
    /* A comparator gives way to the counter's own events, so the last steps are left out. */
    const bool full = duty >= PWM_STEPS - 1;
    if (duty && !full) PWM0_CMPA = PWM_STEPS - 1 - duty;
    PWM0_GENA = full ? HIGH_AT_LOAD : HIGH_AT_LOAD | LOW_AT_COMPARE;
    PWM_ENABLE = duty != 0;
    GPIO_DATA(PORT_B, DIRECTION_PIN | ENABLE_PIN) =
        (torque > 0 ? DIRECTION_PIN : 0) | (device->state == HIL_STATE_ARMED ? ENABLE_PIN : 0);
}

bool axis_read(uint32_t *encoder)
{
    *encoder = 2 * QEI0_POS; /* to four counts for each line */
    const uint32_t error = QEI0_RIS & PHASE_ERROR;
    if (error) QEI0_ISC = error;
    return !error;
}

bool axis_stop_pressed(void) { return GPIO_DATA(PORT_B, STOP_PIN) != 0; }
