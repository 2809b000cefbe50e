"""Stand-ins for STM32 chips, on which the firmware's start-up code runs natively.

They share no table with the server. Each decodes the raw registers, works out its clocks after
every write, and notes whatever its data sheet forbids. Frequencies are in MHz.
"""

from collections import defaultdict

AHB_DIVISOR = defaultdict(lambda: 1, {8: 2, 9: 4})
APB_DIVISOR = defaultdict(lambda: 1, {4: 2, 5: 4, 6: 8})
USART1, USART2, USART3, LPUART1 = 0x40013800, 0x40004400, 0x40004800, 0x40008000


class Chip:
    """A field is (address, lowest bit, width); the width may be left out for 1."""

    hsi = 16
    early_usart = False
    reset_values = ()
    #: Registers that ignore writes until the field beside them is set.
    gates = ()
    apb = ()
    function = 7

    def __init__(self, stuck=None):
        """The flag named `stuck` never comes."""
        self.stuck, self.faults = stuck, []
        self.words = defaultdict(int, self.reset_values)
        self.settle()

    def get(self, address, low, width=1):
        return self.words[address] >> low & (1 << width) - 1

    def put(self, value, address, low, width=1):
        self.words[address] = self.words[address] & ~((1 << width) - 1 << low) | value << low

    def read(self, address):
        return self.words[address]

    def write(self, address, value):
        for start, gate in self.gates:
            if start <= address < start + 0x400 and not self.get(*gate):
                self.faults.append(f"{address:#x} was written before its clock ran")
                return
        pll, locked = self.pll(), self.get(self.rcc, 25)
        self.words[address] = value
        self.require(not locked or pll == self.pll(), "the PLL was changed while it ran")
        self.settle()
        self.check()

    def flags(self):
        """By name: where each is, and whether it is due."""
        on, ready = self.hsi_bits
        return {
            "hsi": ((self.rcc, ready), self.get(self.rcc, on)),
            "pll": ((self.rcc, 25), self.get(self.rcc, 24)),
        }

    def settle(self):
        for name, (field, due) in self.flags().items():
            self.put(int(bool(due) and name != self.stuck), *field)
        if self.stuck == "latency":
            self.put(dict(self.reset_values).get(self.acr, 0) & 15, self.acr, 0, 4)
        address, width = self.switch
        wanted = self.get(address, 0, width)
        pll_ready = self.get(self.rcc, 25) and self.stuck != "switch"
        ready = {"hsi": self.get(self.rcc, self.hsi_bits[1]), "pll": pll_ready, "msi": True}
        if not hasattr(self, "source") or ready[self.sources[wanted]]:
            self.source = wanted
        self.put(self.source, address, width, width)

    @property
    def system(self):
        source = self.sources[self.source]
        if source == "pll":
            _, m, n, divisor = self.pll()
            return self.hsi / m * n / divisor
        return self.hsi if source == "hsi" else 4

    @property
    def ahb(self):
        return self.system / AHB_DIVISOR[self.get(*self.hpre, 4)]

    @property
    def core(self):
        return self.ahb

    def buses(self):
        """The console's comes first."""
        return [self.ahb / APB_DIVISOR[self.get(*field, 3)] for field in self.apb]

    def check(self):
        if self.get(self.rcc, 24):
            from_hsi, m, n, _ = self.pll()
            self.require(from_hsi, "the PLL has no source or no output")
            self.require(self.input[0] <= self.hsi / m <= self.input[1], "PLL input out of range")
            self.require(self.vco[0] <= self.hsi / m * n <= self.vco[1], "VCO out of range")
        core_limit, *bus_limits = self.limits()
        self.require(self.system <= core_limit, "the core is too fast for its voltage")
        for bus, limit in zip(self.buses(), bus_limits, strict=True):
            self.require(bus <= limit, "an APB is too fast")
        self.require(self.latency >= self.least_latency(), "too few wait states")

    @property
    def latency(self):
        return self.get(self.acr, 0, 4)

    def least_latency(self):
        return sum(self.ahb > limit for limit in self.wait_states)

    def require(self, condition, fault):
        if not condition:
            self.faults.append(fault)

    def baud_rate(self):
        """None unless the console is wired up and enabled."""
        control, divisor, enabled = (0xC, 8, 0x200C) if self.early_usart else (0, 0xC, 0xD)
        routed = all(
            self.get(self.gpio, 2 * pin, 2) == 2
            and self.get(self.gpio + 0x20 + pin // 8 * 4, pin % 8 * 4, 4) == self.function
            for pin in self.pins
        )
        survives_overrun = self.early_usart or self.get(self.uart + 8, 12)
        if not (routed and survives_overrun and self.words[self.uart + control] == enabled):
            return None
        scale = 256 if self.uart == LPUART1 else 1
        return self.buses()[0] * 1e6 * scale / self.words[self.uart + divisor]


class G071(Chip):
    rcc, acr, gpio, uart, pins, function = 0x40021000, 0x40022000, 0x50000000, USART2, (2, 3), 1
    reset_values = ((rcc, 0x100), (rcc + 0xC, 0x1000))
    gates = ((gpio, (rcc + 0x34, 0)), (uart, (rcc + 0x3C, 17)))
    hsi_bits, switch, sources = (8, 10), (rcc + 8, 3), ("hsi", None, "pll")
    hpre, apb = (rcc + 8, 8), ((rcc + 8, 12),)
    input, vco, wait_states = (2.66, 16), (96, 344), (24, 48)

    def pll(self):
        at = self.rcc + 0xC
        usable = self.get(at, 0, 2) == 2 and self.get(at, 28)
        return usable, self.get(at, 4, 3) + 1, self.get(at, 8, 7), self.get(at, 29, 3) + 1

    def limits(self):
        return 64, 64


class F405(Chip):
    rcc, acr, gpio, uart, pins = 0x40023800, 0x40023C00, 0x40020000, USART2, (2, 3)
    pwr = 0x40007000
    early_usart = True
    reset_values = ((rcc, 1), (rcc + 4, 0x24003010), (pwr, 0x4000))
    gates = ((gpio, (rcc + 0x30, 0)), (uart, (rcc + 0x40, 17)), (pwr, (rcc + 0x40, 28)))
    hsi_bits, switch, sources = (0, 1), (rcc + 8, 2), ("hsi", None, "pll")
    hpre, apb = (rcc + 8, 4), ((rcc + 8, 10), (rcc + 8, 13))
    input, vco, wait_states = (0.95, 2.1), (192, 432), (30, 60, 90, 120, 150, 180, 210)

    def pll(self):
        at = self.rcc + 4
        m, n, p = self.get(at, 0, 6), self.get(at, 6, 9), self.get(at, 16, 2)
        return not self.get(at, 22), m, n, 2 * p + 2

    def limits(self):
        return 168 if self.get(self.pwr, 14) else 144, 42, 84


class F401(F405):
    reset_values = (*F405.reset_values, (F405.pwr, 0x8000))

    def flags(self):
        return super().flags() | {"vos": ((self.pwr + 4, 14), self.get(self.rcc, 24))}

    @property
    def scale(self):
        return self.get(self.pwr, 14, 2) * self.get(self.pwr + 4, 14)

    def limits(self):
        return 84 if self.scale == 2 else 60, 42, 84


class F411(F401):
    def limits(self):
        return (64, 64, 84, 100)[self.scale], 50, 100


class F446(F401):
    reset_values = (*F405.reset_values, (F405.pwr, 0xC000))
    speeds = ((120, 42, 84), (168, 42, 84), (180, 45, 90))

    def flags(self):
        return super().flags() | {
            "drive": ((self.pwr + 4, 16), self.get(self.pwr, 16) and self.get(self.rcc, 24)),
            "drive switch": (
                (self.pwr + 4, 17),
                self.get(self.pwr, 17) & self.get(self.pwr + 4, 16),
            ),
        }

    def limits(self):
        return self.speeds[1 + self.get(self.pwr + 4, 17) if self.scale == 3 else 0]


class F746(F446):
    gpio, uart, pins, early_usart = 0x40020C00, USART3, (8, 9), False
    gates = ((gpio, (F405.rcc + 0x30, 3)), (uart, (F405.rcc + 0x40, 18)), F405.gates[-1])
    speeds = ((144, 45, 90), (180, 45, 90), (216, 54, 108))


class H743(Chip):
    rcc, acr, gpio, uart, pins = 0x58024400, 0x52002000, 0x58020C00, USART3, (8, 9)
    pwr, hsi = 0x58024800, 64
    reset_values = (
        (rcc, 1),
        (rcc + 0x28, 0x200),
        (acr, 0x37),
        (pwr + 0xC, 6),
        (pwr + 0x18, 0x4000),
    )
    gates = ((gpio, (rcc + 0xE0, 3)), (uart, (rcc + 0xE8, 18)))
    hsi_bits, switch, sources = (0, 2), (rcc + 0x10, 3), ("hsi", None, None, "pll")
    hpre = (rcc + 0x18, 0)
    apb = ((rcc + 0x1C, 4), (rcc + 0x1C, 8), (rcc + 0x18, 4), (rcc + 0x20, 4))
    input, vco = (8, 16), (192, 836)

    def flags(self):
        return super().flags() | {
            "supply": ((self.pwr + 4, 13), self.get(self.pwr + 0xC, 0, 3) == 2),
            "vos": ((self.pwr + 0x18, 13), self.get(self.pwr + 4, 13)),
        }

    @property
    def core(self):
        return self.system

    @property
    def scale_1(self):
        return self.get(self.pwr + 0x18, 13, 3) == 7

    @property
    def wait_states(self):
        return (70, 140, 210) if self.scale_1 else (45, 90, 135)

    def pll(self):
        select, configure, divide = self.rcc + 0x28, self.rcc + 0x2C, self.rcc + 0x30
        usable = not self.get(select, 0, 2) and self.words[configure] & 0x1000F == 0x1000C
        return (
            usable,
            self.get(select, 4, 6),
            self.get(divide, 0, 9) + 1,
            self.get(divide, 9, 7) + 1,
        )

    def limits(self):
        self.require(self.ahb <= 200, "the AHB is too fast")
        return 400 if self.scale_1 else 200, 100, 100, 100, 100


class L476(Chip):
    rcc, acr, gpio, uart, pins = 0x40021000, 0x40022000, 0x48000000, USART2, (2, 3)
    pwr = 0x40007000
    reset_values = ((rcc + 0xC, 0x1000), (pwr + 0x80, 0x100))
    gates = ((gpio, (rcc + 0x4C, 0)), (uart, (rcc + 0x58, 17)), (pwr, (rcc + 0x58, 28)))
    hsi_bits, switch, sources = (8, 10), (rcc + 8, 2), ("msi", "hsi", None, "pll")
    hpre, apb = (rcc + 8, 4), ((rcc + 8, 8),)
    input, vco, wait_states = (4, 16), (96, 344), (16, 32, 48, 64)

    def pll(self):
        at = self.rcc + 0xC
        usable = self.get(at, 0, 2) == 2 and self.get(at, 24)
        return usable, self.get(at, 4, 3) + 1, self.get(at, 8, 7), 2 * self.get(at, 25, 2) + 2

    def limits(self):
        return 80, 80


class L4R5(L476):
    gpio, uart, pins, function = 0x48001800, LPUART1, (7, 8), 8
    gates = (
        (gpio, (L476.rcc + 0x4C, 6)),
        (gpio, (L476.pwr + 4, 9)),
        (uart, (L476.rcc + 0x5C, 0)),
        L476.gates[-1],
    )
    input, wait_states = (2.66, 8), (20, 40, 60, 80, 100)

    def write(self, address, value):
        before = self.ahb
        super().write(address, value)
        self.require(self.ahb <= max(80, 2 * before), "the clock rose in one step")

    def limits(self):
        return 80 if self.get(self.pwr + 0x80, 8) else 120, 120


class U575(Chip):
    rcc, acr, gpio, uart, pins = 0x46020C00, 0x40022000, 0x42020000, USART1, (9, 10)
    pwr = 0x46020800
    gates = ((gpio, (rcc + 0x8C, 0)), (uart, (rcc + 0xA4, 14)), (pwr, (rcc + 0x94, 2)))
    hsi_bits, switch, sources = (8, 10), (rcc + 0x1C, 2), ("msi", "hsi", None, "pll")
    hpre, apb = (rcc + 0x20, 0), ((rcc + 0x20, 8),)
    input, vco = (8, 16), (128, 544)

    def flags(self):
        boosting = self.get(self.pwr + 0xC, 18) and self.get(self.rcc + 0x28, 0, 2)
        return super().flags() | {
            "vos": ((self.pwr + 0xC, 15), True),
            "boost": ((self.pwr + 0xC, 14), boosting),
        }

    @property
    def range_1(self):
        return self.get(self.pwr + 0xC, 14, 4) == 15

    @property
    def wait_states(self):
        return (32, 64, 96, 128) if self.range_1 else (12,)

    def pll(self):
        configure, divide = self.rcc + 0x28, self.rcc + 0x34
        usable = self.words[configure] & 0x4001F == 0x4000E
        m, n, r = self.get(configure, 8, 4), self.get(divide, 0, 9), self.get(divide, 24, 7)
        return usable, m + 1, n + 1, r + 1

    def limits(self):
        return 160 if self.range_1 else 25, 160


#: Each board's chip, and the fastest clock that the firmware will give it.
CHIPS = {
    "nucleo_g071rb": (G071, 64),
    "nucleo_f401re": (F401, 84),
    "nucleo_f411re": (F411, 100),
    "nucleo_f446re": (F446, 180),
    "nucleo_f746zg": (F746, 216),
    "nucleo_h743zi": (H743, 400),
    "nucleo_l476rg": (L476, 80),
    "nucleo_l4r5zi": (L4R5, 120),
    "nucleo_u575zi_q": (U575, 160),
    "olimex_stm32_h405": (F405, 168),
    "netduinoplus2": (F405, 168),
}
