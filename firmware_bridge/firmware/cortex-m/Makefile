AXIS = axis.c
SOURCES = startup.c main.c $(AXIS) $(wildcard ../core/*.c)
CFLAGS = -mcpu=cortex-m3 -mthumb -std=c99 -O2 -g -I. -I../core \
	-Wall -Wextra -Wconversion -Wpedantic -Werror
LDFLAGS = -nostartfiles --specs=nano.specs -T lm3s6965.ld

hil_rig.bin: hil_rig.elf
	arm-none-eabi-objcopy -O binary $< $@

hil_rig.elf: $(SOURCES) $(wildcard *.h ../core/*.h) lm3s6965.ld
	arm-none-eabi-gcc $(CFLAGS) $(LDFLAGS) $(SOURCES) -o $@
