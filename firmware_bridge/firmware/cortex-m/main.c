/* The clock, the serial line and the loop. Interrupts stay masked, and only end a sleep. */
#include "axis.h"
#include "lm3s6965.h"
#include "settings.h"

#include "hil_one_axis.h"

#define CYCLES_PER_US (CLOCK_HZ / 1000000)
#define CYCLES_PER_TICK (PERIOD_US * CYCLES_PER_US)
#if CYCLES_PER_TICK > 0x1000000
#error "SysTick has 24 bits: PERIOD_US must be at most 335544"
#endif

static hil_device device;
static uint8_t outbox[256];
static uint8_t outbox_start, outbox_end; /* they wrap with the buffer */

/* 50 MHz from the PLL. */
static void start_clock(void)
{
    const uint32_t bypass = BIT(11), crystal_8_mhz = 0xEu << 6, divide_by_4 = 3u << 23 | BIT(22);
    SYSCTL_RCC = (SYSCTL_RCC | bypass) & ~(BIT(22) | BIT(0));     /* start the crystal */
    for (volatile uint32_t wait = 0; wait < 100000; wait++) {}
    SYSCTL_RCC = bypass | crystal_8_mhz | divide_by_4;
    while (!(SYSCTL_RIS & BIT(6))) {} /* if the PLL never locks, the motor never starts */
    SYSCTL_RCC = crystal_8_mhz | divide_by_4;
}

static void start_serial(void)
{
    SYSCTL_RCGC1 |= BIT(0);
    SYSCTL_RCGC2 |= BIT(0);
    for (int wait = 0; wait < 3; wait++) (void)SYSCTL_RCGC2;
    GPIO_AFSEL(PORT_A) |= BIT(0) | BIT(1);
    GPIO_DEN(PORT_A) |= BIT(0) | BIT(1);
    const uint32_t divisor_64ths = (4u * CLOCK_HZ + BAUD / 2) / BAUD;
    UART_IBRD(UART0) = divisor_64ths / 64;
    UART_FBRD(UART0) = divisor_64ths % 64;
    UART_LCRH(UART0) = UART_8_BITS_WITH_FIFO;
    UART_IFLS(UART0) = 0; /* wake at two bytes */
    UART_IM(UART0) = UART_RX_INTERRUPTS;
    UART_CTL(UART0) = UART_ON;
    NVIC_ENABLE = BIT(UART0_IRQ);
}

static void start_timers(void)
{
    SYSCTL_RCGC0 |= BIT(3);
    SYSTICK_LOAD = CYCLES_PER_TICK - 1;
    SYSTICK_VALUE = 0;
    SYSTICK_CTRL = 7; /* on, at the CPU's clock, with its interrupt */
    /* The hardware watchdog resets the chip when it has run out twice with no tick between. */
    WATCHDOG_LOAD = CYCLES_PER_TICK + 7000 * CYCLES_PER_US;
    WATCHDOG_CTL = 3;
}

static void send(void)
{
    if (device.state != HIL_STATE_ARMED) axis_write(&device);
    /* A frame that does not fit is dropped, as waiting would stop the clock. */
    if (device.out.length > (uint8_t)(outbox_start - outbox_end - 1)) return;
    for (uint8_t i = 0; i < device.out.length; i++) outbox[outbox_end++] = device.out.bytes[i];
}

static void tick(void)
{
    uint32_t encoder;
    hil_latch(&device);
    axis_write(&device);
    if (!axis_read(&encoder) && device.state == HIL_STATE_ARMED) {
        hil_trip(&device, HIL_FAULT_DRIVER);
    }
    if (hil_sample(&device, &encoder, axis_stop_pressed())) send();
}

static bool has_byte(void) { return !(UART_FR(UART0) & UART_RX_EMPTY); }

static void receive(void)
{
    /* A bounded number, so that a flood of bytes cannot hold up the tick. */
    for (int taken = 0; taken < 32 && has_byte(); taken++) {
        const uint8_t byte = (uint8_t)UART_DR(UART0);
        const uint32_t since_tick_us = byte ? 0 : (CYCLES_PER_TICK - SYSTICK_VALUE) / CYCLES_PER_US;
        if (hil_receive(&device, byte, (int32_t)since_tick_us)) send();
    }
}

static bool take_tick(void)
{
    if (!(SCB_ICSR & SYSTICK_PENDING)) return false;
    SCB_ICSR = SYSTICK_UNPEND;
    WATCHDOG_ICR = 1;
    return true;
}

static void sleep_until_tick_or_byte(void)
{
    NVIC_UNPEND = BIT(UART0_IRQ);
    if (!has_byte()) __asm__ volatile("wfi");
}

/* With no EEPROM to count boots in, the cycle at which a host first speaks tells them apart. */
static uint32_t wait_for_host(void)
{
    uint32_t ticks = 0;
    while (!has_byte()) {
        ticks += take_tick();
        sleep_until_tick_or_byte();
    }
    return ticks * CYCLES_PER_TICK + SYSTICK_VALUE;
}

int main(void)
{
    axis_init();
    start_clock();
    start_serial();
    start_timers();
    hil_init(&device, hil_one_axis_config(), wait_for_host());
    for (;;) {
        receive();
        if (take_tick()) tick();
        while (outbox_start != outbox_end && !(UART_FR(UART0) & UART_TX_FULL)) {
            UART_DR(UART0) = outbox[outbox_start++];
        }
        if (outbox_start == outbox_end) sleep_until_tick_or_byte();
    }
}
