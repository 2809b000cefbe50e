"""The serial port to the host: its pins, its clock and its registers."""

from dataclasses import dataclass

from api_server.serial_port import BAUD_RATE
from api_server.stm32.families import Family
from api_server.stm32.steps import Register, Step
from tvm_rnn.errors import TvmRnnError
from tvm_rnn.targets.boards import Board

_GPIO_STRIDE = 0x400
_PULL_UP, _ALTERNATE_FUNCTION = 1, 2


@dataclass(frozen=True)
class ConsolePlan:
    #: The steps before the baud rate is set, and after.
    connect: list[Step]
    enable: list[Step]
    #: Addresses, by their names in port/.
    registers: dict[str, int]
    low_power: bool

    def baud_divisor(self, apb_hz: int) -> int:
        """The value of BRR. At reset every UART takes its clock from its APB."""
        return round(apb_hz * (256 if self.low_power else 1) / BAUD_RATE)


def plan_console(board: Board, family: Family) -> ConsolePlan:
    name, tx, rx = (board.console[key] for key in ("uart", "tx", "rx"))
    uart = family.uarts.get(name)
    if uart is None or tx not in uart.tx or rx not in uart.rx:
        known = "; ".join(
            f"{known_name} with tx {' or '.join(other.tx)} and rx {' or '.join(other.rx)}"
            for known_name, other in family.uarts.items()
        )
        raise TvmRnnError(
            f"the stm32 platform cannot use {name} on {tx} and {rx} as "
            f"the console of {board.name}. Choose from {known}."
        )
    connect = [uart.enable]
    for pin in (tx, rx):
        connect += _route(family, pin, uart.function)

    if family.early_usart:
        offsets = {"STATUS": 0x00, "RECEIVE": 0x04, "TRANSMIT": 0x04, "BAUD": 0x08}
        enable = [
            Register("USART_CR1", uart.address + 0x0C, RE=2, TE=3, UE=13).set(RE=1, TE=1, UE=1)
        ]
    else:
        offsets = {"STATUS": 0x1C, "RECEIVE": 0x24, "TRANSMIT": 0x28, "BAUD": 0x0C}
        enable = [
            # Otherwise one overrun stops reception until it is acknowledged.
            Register("USART_CR3", uart.address + 0x08, OVRDIS=12).set(OVRDIS=1),
            Register("USART_CR1", uart.address, UE=0, RE=2, TE=3).set(RE=1, TE=1, UE=1),
        ]
    registers = {f"UART_{name}": uart.address + offset for name, offset in offsets.items()}
    return ConsolePlan(connect, enable, registers, name.startswith("LP"))


def _route(family: Family, pin: str, function: int) -> list[Step]:
    port, number = pin[1], int(pin[2:])
    index = ord(port) - ord("A")
    base = family.gpio_address + index * _GPIO_STRIDE
    clocks, clock = family.gpio_enable, f"GPIO{port}EN"

    def set_pin(register: str, offset: int, width: int, value: int) -> Step:
        word, low = divmod(number * width, 32)
        bits = {pin: (low + width - 1, low)}
        return Register(f"GPIO{port}_{register}", base + offset + 4 * word, **bits).set(
            **{pin: value}
        )

    return [
        *family.power_port(port),
        Register(clocks.name, clocks.address, **{clock: index}).set(**{clock: 1}),
        set_pin("PUPDR", 0x0C, 2, _PULL_UP),  # an undriven line is then idle
        set_pin("AFR", 0x20, 4, function),
        set_pin("MODER", 0x00, 2, _ALTERNATE_FUNCTION),
    ]
