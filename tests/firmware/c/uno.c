/* An Uno under libsimavr, as a shared library for ctypes. One at a time. */
#include <simavr/avr_extint.h>
#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CYCLES_PER_US 16
#define SLICE_US 20

static avr_t *avr;
static uint8_t sent[4096], to_receive[4096];
static int sent_count, receive_count;
static bool receiver_full, pwm_level;
static uint64_t pwm_changed_at, pwm_high_cycles;
static avr_ioport_external_t port_d;

static avr_irq_t *uart(int irq) { return avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), irq); }

static void on_uart(avr_irq_t *irq, uint32_t value, void *unused)
{
    (void)unused;
    if (irq == uart(UART_IRQ_OUT_XON)) receiver_full = false;
    if (irq == uart(UART_IRQ_OUT_XOFF)) receiver_full = value;
    if (irq == uart(UART_IRQ_OUTPUT) && sent_count < (int)sizeof sent) sent[sent_count++] = value;
}

uint64_t uno_pwm_high_cycles(void)
{
    pwm_high_cycles += pwm_level * (avr->cycle - pwm_changed_at);
    pwm_changed_at = avr->cycle;
    return pwm_high_cycles;
}

static void on_pwm(avr_irq_t *irq, uint32_t value, void *unused)
{
    (void)irq, (void)unused;
    uno_pwm_high_cycles();
    pwm_level = value & 1;
}

int uno_start(const char *elf)
{
    elf_firmware_t firmware = {0};
    if (elf_read_firmware(elf, &firmware)) return 1;
    avr = avr_make_mcu_by_name("atmega328p");
    avr_init(avr);
    firmware.frequency = CYCLES_PER_US * 1000000;
    avr_load_firmware(avr, &firmware);
    /* simavr would otherwise poll these pins on every cycle for which they are low. */
    avr_extint_set_strict_lvl_trig(avr, 0, 0);
    avr_extint_set_strict_lvl_trig(avr, 1, 0);
    sent_count = receive_count = 0;
    receiver_full = pwm_level = false;
    port_d = (avr_ioport_external_t){.name = 'D'};
    uint32_t no_flags = 0;
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &no_flags);
    for (int irq = UART_IRQ_OUTPUT; irq <= UART_IRQ_OUT_XOFF; irq++) {
        avr_irq_register_notify(uart(irq), on_uart, NULL);
    }
    avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ('B'), 1), on_pwm, NULL);
    return 0;
}

/* Drive one of the pins 0 to 7, more strongly than its pull-up. */
void uno_drive(int pin, int level)
{
    port_d.mask |= 1 << pin;
    port_d.value = (port_d.value & ~(1 << pin)) | level << pin;
    avr_ioctl(avr, AVR_IOCTL_IOPORT_SET_EXTERNAL('D'), &port_d);
    avr_raise_irq(avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ('D'), pin), level);
}

int uno_peek(int address) { return avr->data[address]; }

/* Jump to the endless loop at the end of avr-libc's exit(). */
void uno_hang(void)
{
    const uint8_t cli_and_loop[] = {0xF8, 0x94, 0xFF, 0xCF};
    uint32_t at = 0;
    while (memcmp(avr->flash + at, cli_and_loop, 4)) at += 2;
    avr->pc = at + 2;
}

void uno_give(const uint8_t *bytes, int count)
{
    while (count-- && receive_count < (int)sizeof to_receive) to_receive[receive_count++] = *bytes++;
}

int uno_take(uint8_t *bytes)
{
    const int count = sent_count;
    memcpy(bytes, sent, count);
    sent_count = 0;
    return count;
}

void uno_run(int duration_us)
{
    const uint64_t end = avr->cycle + (uint64_t)duration_us * CYCLES_PER_US;
    while (avr->cycle < end) {
        while (receive_count && !receiver_full) {
            avr_raise_irq(uart(UART_IRQ_INPUT), to_receive[0]);
            memmove(to_receive, to_receive + 1, --receive_count);
        }
        const int state = avr_run(avr);
        if (state == cpu_Done || state == cpu_Crashed) return;
    }
}

static int64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Run at the pace of the wall clock, with the UART on a descriptor that does not block. */
void uno_serve(int descriptor, volatile int *stopping)
{
    for (int64_t due_us = now_us(); !*stopping; due_us += SLICE_US) {
        uint8_t bytes[256];
        const ssize_t count = read(descriptor, bytes, sizeof bytes);
        if (count > 0) uno_give(bytes, count);
        uno_run(SLICE_US);
        const bool frame_ended = sent_count && !sent[sent_count - 1];
        if (frame_ended && write(descriptor, sent, sent_count)) sent_count = 0;
        const int64_t ahead_us = due_us - now_us();
        if (ahead_us > 0) usleep(ahead_us);
        if (ahead_us < -200) due_us = now_us(); /* a stall is not made up */
    }
}
