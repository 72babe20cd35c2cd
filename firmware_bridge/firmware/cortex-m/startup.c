#include "lm3s6965.h"

extern uint32_t data_image[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
int main(void);
void on_reset(void);

/* A reset floats every pin, which switches the bridge off. */
static void on_fault(void)
{
    SCB_AIRCR = 0x05FA0004;
    for (;;) {}
}

void on_reset(void)
{
    __asm__ volatile("cpsid i");
    const uint32_t *from = data_image;
    for (uint32_t *to = data_start; to < data_end;) *to++ = *from++;
    for (uint32_t *to = bss_start; to < bss_end;) *to++ = 0;
    main();
    on_fault();
}

/* With interrupts masked, only NMI and hard faults are ever taken. */
static const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors __attribute__((section(".vectors"), used)) = {stack_top, {on_reset, on_fault, on_fault}};
