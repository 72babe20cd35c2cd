// A rig on an Uno or Nano (ATmega328P): a quadrature encoder and a PWM H-bridge.
// Software does not replace a wired stop. This sketch has run on an emulator only.

// ---- Settings. `hil firmware` fills in the first seven from a task and its options. ----
#define PERIOD_US 1000
#define WATCHDOG_US 20000           // without a fresh command for this long, the motor goes off
#define ANGLE_LIMIT_URAD 1500000    // either side of where the arm was at reset
#define TORQUE_LIMIT_UNM 1000000    // in millionths of a newton metre
#define FULL_SCALE_UNM 1000000      // the joint's torque at full duty
#define COUNTS_PER_TURN 4096        // of the joint: four for each line, times any gear ratio
#define BAUD 1000000
#define ENCODER_A_PIN 2             // 2 and 3, in either order: swap them to reverse the angle
#define ENCODER_B_PIN 3
#define PWM_PIN 9                   // 9 or 10; pull it down, as pins float during reset
#define DIRECTION_PIN 8             // high for a positive torque
#define ENABLE_PIN 7                // high while armed; pull it down
#define STOP_PIN 4                  // a normally closed contact to ground; open means stop
// ---- End of settings. ----

#define ENCODER_BITS 16
#define PWM_STEPS 1024

#include <HilRig.h>
#include <avr/eeprom.h>
#include <avr/wdt.h>
#include <hil_one_axis.h>
#include <util/atomic.h>

#ifndef __AVR_ATmega328P__
#error "This sketch uses an ATmega328P's registers. For another board, rewrite its pin functions."
#endif
static_assert(ENCODER_A_PIN * ENCODER_B_PIN == 6 && ENCODER_A_PIN + ENCODER_B_PIN == 5,
              "only pins 2 and 3 have their own interrupts");
static_assert(PWM_PIN == 9 || PWM_PIN == 10, "only pins 9 and 10 have the 16-bit timer");

static HilRig rig;
static volatile uint16_t encoderCount;
static volatile bool edgeMissed;
static uint8_t lastPhase;

// Which quarter of a line the encoder is in. It counts up when A leads B.
static inline uint8_t encoderPhase()
{
    const uint8_t pins = PIND;
    const bool a = pins & _BV(ENCODER_A_PIN), b = pins & _BV(ENCODER_B_PIN);
    return 2 * b + (a != b);
}

ISR(INT0_vect)
{
    const uint8_t phase = encoderPhase(), step = (phase - lastPhase) & 3;
    lastPhase = phase;
    if (step == 1) encoderCount++;
    if (step == 3) encoderCount--;
    if (step == 2) edgeMissed = true;
}
ISR(INT1_vect, ISR_ALIASOF(INT0_vect));

static bool readEncoder(uint32_t *encoders)
{
    bool missed;
    ATOMIC_BLOCK(ATOMIC_RESTORESTATE) {
        encoders[0] = encoderCount;
        missed = edgeMissed;
        edgeMissed = false;
    }
    return !missed;
}

static void writeMotor(const int32_t *torque, bool armed)
{
    const uint16_t duty = labs(torque[0]);
    // The timer cannot make a duty of zero, so then it lets go of the pin, which is low.
    if (duty) (PWM_PIN == 9 ? OCR1A : OCR1B) = duty - 1;
    TCCR1A = _BV(WGM11) | _BV(WGM10) | (duty ? _BV(PWM_PIN == 9 ? COM1A1 : COM1B1) : 0);
    digitalWrite(DIRECTION_PIN, torque[0] > 0);
    digitalWrite(ENABLE_PIN, armed);
}

static bool stopPressed() { return digitalRead(STOP_PIN); }

static uint32_t countBoot()
{
    uint32_t *const address = 0;
    const uint32_t boot = eeprom_read_dword(address) + 1;
    eeprom_update_dword(address, boot);
    return boot;
}

void setup()
{
    MCUSR = 0;  // after a reset by the watchdog, it is still running
    wdt_disable();
    pinMode(ENABLE_PIN, OUTPUT);  // outputs start low
    pinMode(PWM_PIN, OUTPUT);
    pinMode(DIRECTION_PIN, OUTPUT);
    pinMode(STOP_PIN, INPUT_PULLUP);
    pinMode(ENCODER_A_PIN, INPUT_PULLUP);
    pinMode(ENCODER_B_PIN, INPUT_PULLUP);

    TCCR1A = _BV(WGM11) | _BV(WGM10);  // 10-bit fast PWM, at 15.6 kHz
    TCCR1B = _BV(WGM12) | _BV(CS10);

    const uint32_t boot = countBoot();  // its milliseconds also let the pull-ups settle
    lastPhase = encoderPhase();
    EICRA = _BV(ISC00) | _BV(ISC10);  // on both edges
    EIMSK = _BV(INT0) | _BV(INT1);

    Serial.begin(BAUD);
    const HilBoard board = {writeMotor, readEncoder, stopPressed};
    rig.begin(Serial, board, hil_one_axis_config(), PERIOD_US, boot);
    wdt_enable(WDTO_15MS);
}

void loop()
{
    rig.poll();
    wdt_reset();
}
