/* The few registers that this port uses. */
#ifndef LM3S6965_H
#define LM3S6965_H

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define BIT(number) (1u << (number))

#define SYSCTL_RIS REGISTER(0x400FE050)
#define SYSCTL_RCC REGISTER(0x400FE060)
#define SYSCTL_RCGC0 REGISTER(0x400FE100)
#define SYSCTL_RCGC1 REGISTER(0x400FE104)
#define SYSCTL_RCGC2 REGISTER(0x400FE108)

#define WATCHDOG_LOAD REGISTER(0x40000000)
#define WATCHDOG_CTL REGISTER(0x40000008)
#define WATCHDOG_ICR REGISTER(0x4000000C)

#define PORT_A 0x40004000u
#define PORT_B 0x40005000u
#define PORT_C 0x40006000u
#define PORT_F 0x40025000u
#define GPIO_DATA(port, pins) REGISTER((port) + 4 * (pins)) /* the address masks the pins */
#define GPIO_DIR(port) REGISTER((port) + 0x400)
#define GPIO_AFSEL(port) REGISTER((port) + 0x420)
#define GPIO_PUR(port) REGISTER((port) + 0x510)
#define GPIO_DEN(port) REGISTER((port) + 0x51C)

#define UART0 0x4000C000u
#define UART_DR(uart) REGISTER(uart)
#define UART_FR(uart) REGISTER((uart) + 0x18)
#define UART_IBRD(uart) REGISTER((uart) + 0x24)
#define UART_FBRD(uart) REGISTER((uart) + 0x28)
#define UART_LCRH(uart) REGISTER((uart) + 0x2C)
#define UART_CTL(uart) REGISTER((uart) + 0x30)
#define UART_IFLS(uart) REGISTER((uart) + 0x34)
#define UART_IM(uart) REGISTER((uart) + 0x38)
#define UART_ICR(uart) REGISTER((uart) + 0x44)
#define UART_RX_EMPTY BIT(4)
#define UART_TX_FULL BIT(5)
#define UART_8_BITS_WITH_FIFO 0x70u
#define UART_ON 0x301u
#define UART_RX_INTERRUPTS (BIT(4) | BIT(6)) /* at a level of the FIFO, and after a pause */

#define PWM_ENABLE REGISTER(0x40028008)
#define PWM0_CTL REGISTER(0x40028040)
#define PWM0_LOAD REGISTER(0x40028050)
#define PWM0_CMPA REGISTER(0x40028058)
#define PWM0_GENA REGISTER(0x40028060)

#define QEI0_CTL REGISTER(0x4002C000)
#define QEI0_POS REGISTER(0x4002C008)
#define QEI0_MAXPOS REGISTER(0x4002C00C)
#define QEI0_RIS REGISTER(0x4002C024)
#define QEI0_ISC REGISTER(0x4002C028)

#define SYSTICK_CTRL REGISTER(0xE000E010)
#define SYSTICK_LOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define NVIC_ENABLE REGISTER(0xE000E100)
#define NVIC_UNPEND REGISTER(0xE000E280)
#define SCB_ICSR REGISTER(0xE000ED04)
#define SCB_AIRCR REGISTER(0xE000ED0C)
#define SYSTICK_PENDING BIT(26)
#define SYSTICK_UNPEND BIT(25)
#define UART0_IRQ 5

#endif
