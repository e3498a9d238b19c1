"""Makes gdb read the code in jitsan's registry on demand, since gdb takes time by the square of what it has read.

A registry that finds a breakpoint in `jitsan_on_demand` passes its descriptor to that function. From then on it keeps
its list as ever, but calls `jitsan_changed` in place of gdb's hook. We give gdb an entry, as a symbol file, once a
stack, a breakpoint or a step leads to it. Nothing is ever called in the program.
"""

import contextlib
import os
import re
import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import gdb

# How far each stack is followed at a stop.
FRAME_LIMIT = 10_000

LIBRARY = re.compile(r"/jitsan-\w+\.so$|^/proc/")
PAGE = 4096
JIT_REGISTER_FN = 1
SHT_SYMTAB, SHF_EXECINSTR, SHF_COMPRESSED = 2, 0x4, 0x800


def quietly(command: str) -> str:
    return gdb.execute(command, to_string=True) or ""


def read(address: int, size: int) -> bytes:
    return bytes(gdb.selected_inferior().read_memory(address, size))


def register(name: str) -> int:
    return int(gdb.newest_frame().read_register(name)) % 2**64


def is_aarch64() -> bool:
    return gdb.newest_frame().architecture().name().startswith("aarch64")


def first_argument() -> int:
    return register("x0" if is_aarch64() else "rdi")


class Section(NamedTuple):
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Image:
    """The ELF file of one entry."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.file: str | None = None
        offset, count = struct.unpack_from("<Q12xH", data, 0x28)
        self.sections = [Section(*it) for it in struct.iter_unpack("<4xIQQQQI20x", data[offset : offset + 64 * count])]
        self.code = [range(it.address, it.address + it.size) for it in self.sections if it.flags & SHF_EXECINSTR]

    def pages(self) -> set[int]:
        return {page for code in self.code for page in range(code.start // PAGE, code.stop // PAGE + 1)}

    def imports(self) -> Iterator[bytes]:
        for table in (it for it in self.sections if it.kind == SHT_SYMTAB and it.link < len(self.sections)):
            for name, home in struct.iter_unpack("<I2xH16x", self.data[table.offset :][: table.size // 24 * 24]):
                if home == 0:
                    start = self.sections[table.link].offset + name
                    yield self.data[start : self.data.find(b"\0", start)]

    def may_define(self, name: re.Pattern[bytes]) -> bool:
        if any(it.flags & SHF_COMPRESSED for it in self.sections):
            return True
        mentions = len(name.findall(self.data))
        return mentions > 0 and mentions > sum(1 for it in self.imports() if name.fullmatch(it))


def name_in(location: str) -> re.Pattern[bytes] | None:
    """What the image of a breakpoint's file or function must hold, be it plain or mangled."""
    location = re.split(
        r" (?:if|thread|task) ", re.sub(r"""['"]|\(anonymous namespace\)::|\[abi:\w+\]""", "", location)
    )[0]
    file = re.match(r"(?:.*-source (.+?)(?: -|$)|([^:]+):(?!:))", location)
    if file:
        return re.compile(re.escape(os.fsencode(os.path.basename((file[1] or file[2]).strip()))))
    # An operator's mangled name is a code, which any image may hold.
    if re.search(r"\boperator\b", location):
        return re.compile(b"_Z")
    function = re.sub(r"<.*>|\(.*", "", location)
    words = re.findall(r"(?<![\w.$-])[^\W\d][\w.$]*", function)
    if not words:
        return None
    name = os.fsencode(words[-1])
    return re.compile(rb"%s(?!\w)|%d%s" % (re.escape(name), len(name), re.escape(name)))


def wanted_names() -> list[re.Pattern[bytes]]:
    locations = (it.location for it in gdb.breakpoints() if it.visible and it.location)
    return [name for name in map(name_in, locations) if name]


class Entries:
    """One process's entries, by their addresses and by the pages of their code."""

    def __init__(self, descriptors: Iterable[int]) -> None:
        self.images: dict[int, Image] = {}
        self.by_page: dict[int, set[Image]] = {}
        self.folder = tempfile.TemporaryDirectory(prefix="jitsan-")
        # An exec, or an unloaded library, takes a descriptor away.
        for descriptor in (it for it in descriptors if "__jit_debug_descriptor" in quietly(f"info symbol {it}")):
            (entry,), seen = struct.unpack("<16xQ", read(descriptor, 24)), {0}
            while entry not in seen:
                seen.add(entry)
                self.add(entry)
                (entry,) = struct.unpack("<Q", read(entry, 8))

    def add(self, entry: int) -> Image | None:
        # A stop can come between the change to the list and the call that tells of it.
        self.remove(entry)
        data = read(*struct.unpack("<16xQQ", read(entry, 32)))
        try:
            image = Image(data)
        except struct.error:
            return None
        # The registry has told gdb of any other kind of image, which is for a custom reader.
        if not data.startswith(b"\x7fELF"):
            return None
        self.images[entry] = image
        for page in image.pages():
            self.by_page.setdefault(page, set()).add(image)
        return image

    def remove(self, entry: int) -> None:
        image = self.images.pop(entry, None)
        if image is None:
            return
        for page in image.pages():
            self.by_page[page].discard(image)
        if image.file:
            if any(it.username == image.file for it in gdb.objfiles()):
                quietly(f'remove-symbol-file "{image.file}"')
            os.remove(image.file)

    def show(self, images: Iterable[Image]) -> int:
        """Gives gdb those that it lacks, and says how many they were."""
        hidden = [image for image in dict.fromkeys(images) if image.file is None]
        for image in hidden:
            descriptor, image.file = tempfile.mkstemp(dir=os.path.realpath(self.folder.name), prefix="entry-")
            with open(descriptor, "wb") as file:
                file.write(image.data)
            try:
                quietly(f'add-symbol-file "{image.file}"')
            except gdb.error as why:
                gdb.write(f"jitsan: gdb cannot read the image of some JIT code: {why}\n", gdb.STDERR)
        return len(hidden)

    def holding(self, pc: int) -> list[Image]:
        return [image for image in self.by_page.get(pc // PAGE, ()) if any(pc in code for code in image.code)]

    def show_named(self, names: list[re.Pattern[bytes]], images: Iterable[Image]) -> int:
        return self.show(image for image in images if image.file is None and any(map(image.may_define, names)))

    def has_hidden(self) -> bool:
        return any(image.file is None for image in self.images.values())

    def show_stack(self) -> bool:
        """Shows the innermost entry that the selected thread's stack needs, and says whether there was one."""
        frame: gdb.Frame | None = gdb.newest_frame()
        for depth in range(FRAME_LIMIT):
            try:
                if frame is None:
                    break
                # A call may be the last instruction of its code.
                if self.show(self.holding(frame.pc()) + self.holding(frame.pc() - min(depth, 1))):
                    return True
                frame = frame.older()
            except gdb.error:
                break
        return False


class Probe(gdb.Breakpoint):
    """A breakpoint that the user does not see, and that acts without stopping."""

    def __init__(self, location: str, action: Callable[[], object]) -> None:
        super().__init__(location, internal=True)
        self.action = action

    def stop(self) -> bool:
        self.action()
        return False


BRANCH = re.compile(r"(?:\w+ +)?(?:call|jmp)q? +(\*?)(\S+)")
AARCH64_BRANCH = re.compile(r"bl?(r\w*)?\s+(\w+)")
OPERAND = re.compile(r"(-?0x[0-9a-f]+)?(?:\((?:%(\w+))?(?:,%(\w+),(\d))?\))?")


def destination(is_indirect: bool, operand: str, following: int) -> int:
    """Where a call or a jump is about to go, given its operand and the next instruction's address."""
    if operand.startswith(("%", "x")) and ":" not in operand:
        return register(operand.removeprefix("%"))
    parts = OPERAND.fullmatch(operand)
    if not parts:
        return 0
    offset, base, index, scale = parts.groups()
    address = int(offset or "0", 16) + (following if base == "rip" else register(base) if base else 0)
    address = (address + (register(index) * int(scale) if index else 0)) % 2**64
    try:
        return int.from_bytes(read(address, 8), "little") if is_indirect else address
    except gdb.MemoryError:
        return 0


def branches(frame: gdb.Frame) -> Iterator[tuple[int, bool, str, int]]:
    """The address of each call and jump in the frame's function, with the arguments for `destination`."""
    try:
        block = frame.block()
    except RuntimeError:
        return
    while block.superblock and not block.superblock.is_static:
        block = block.superblock
    pattern = AARCH64_BRANCH if is_aarch64() else BRANCH
    with contextlib.nullcontext() if is_aarch64() else gdb.with_parameter("disassembly-flavor", "att"):
        instructions = frame.architecture().disassemble(block.start, block.end - 1)
    for it in instructions:
        if branch := pattern.match(it["asm"]):
            yield it["addr"], bool(branch[1]), branch[2], it["addr"] + it["length"]


class Extension:
    def __init__(self) -> None:
        self.descriptors: set[int] = set()
        self.processes: dict[gdb.Progspace | None, Entries] = {}
        self.replaced: set[gdb.Progspace | None] = set()
        self.marker: Probe | None = None
        self.changes: Probe | None = None
        self.steps: list[Probe] = []

    def entries(self) -> Entries:
        """Those of the selected process. From now on each change stops it for a moment, so that they stay current."""
        space = gdb.current_progspace()
        if space in self.replaced:
            self.forget(space)
        if space not in self.processes:
            self.processes[space] = Entries(self.descriptors)
        if self.changes:
            self.changes.enabled = True
        return self.processes[space]

    def on_file(self, file: gdb.Objfile) -> None:
        is_executable = file.progspace is not None and file.filename == file.progspace.filename
        if is_executable:
            # The process has called exec. gdb cannot drop a symbol file before it has relocated the new executable.
            self.replaced.add(file.progspace)
        if self.marker is None:
            # The registry's library is in a cache folder or in memory, unless the executable is static.
            if not is_executable and not LIBRARY.search(file.username or ""):
                return
            try:
                # A command that failed here would bring the prompt back while the program runs.
                gdb.decode_line("jitsan_on_demand")
            except gdb.error:
                return
            self.marker = Probe("jitsan_on_demand", self.on_offer)
            self.changes = Probe("jitsan_changed", self.on_change)
            self.changes.enabled = False
        # gdb has read the whole list of a process that it attached to, so it must hear of each change itself.
        self.marker.enabled = not gdb.selected_inferior().was_attached

    def on_offer(self) -> None:
        self.descriptors.add(first_argument())
        if wanted_names():
            self.entries()

    def on_change(self) -> None:
        entries = self.entries()
        action, entry = struct.unpack("<4xIQ", read(first_argument(), 16))
        if action != JIT_REGISTER_FN:
            entries.remove(entry)
        elif image := entries.add(entry):
            entries.show_named(wanted_names(), [image])

    def on_breakpoint(self, created: gdb.Breakpoint) -> None:
        if self.descriptors and created.visible and (name := name_in(created.location or "")):
            entries = self.entries()
            entries.show_named([name], entries.images.values())

    def on_stop(self, _: object = None) -> None:
        while self.steps:
            self.steps.pop().delete()
        selected = gdb.selected_thread()
        if not (self.descriptors and selected and self.entries().has_hidden()):
            return
        level = gdb.selected_frame().level()
        for thread in (it for it in gdb.selected_inferior().threads() if it.is_stopped()):
            thread.switch()
            while self.entries().show_stack():
                pass
        selected.switch()
        if level:
            quietly(f"select-frame {level}")

    def on_step(self) -> None:
        """gdb steps over a function that it has no lines for, so it must be shown each one before the call."""
        if not (self.descriptors and gdb.selected_thread()):
            return
        entries, innermost = self.entries(), gdb.newest_frame()
        # A step that returns goes on through the rest of the caller's line.
        found = {it for frame in (innermost, innermost.older()) if frame for it in branches(frame)}
        for address, is_indirect, operand, following in found:

            def show(arguments: tuple[bool, str, int] = (is_indirect, operand, following)) -> None:
                entries.show(entries.holding(destination(*arguments)))

            if address == register("pc"):
                show()
            if is_indirect or any(it.file is None for it in entries.holding(destination(False, operand, following))):
                self.steps.append(Probe(f"*{address:#x}", show))

    def forget(self, space: gdb.Progspace | None) -> None:
        self.replaced.discard(space)
        if entries := self.processes.pop(space, None):
            for entry in list(entries.images):
                entries.remove(entry)
            entries.folder.cleanup()

    def on_exit(self, event: gdb.ExitedEvent) -> None:
        others = [it for it in gdb.inferiors() if it.pid and it != event.inferior]
        # A child that gdb follows takes over its parent's symbols.
        if all(it.progspace != event.inferior.progspace for it in others):
            self.forget(event.inferior.progspace)
        if self.changes and not others:
            self.descriptors.clear()
            self.changes.enabled = False

    def load(self, location: str) -> None:
        if not self.descriptors:
            raise gdb.GdbError("jitsan's registry is keeping no code from gdb.")
        entries, name = self.entries(), name_in(location)
        count = entries.show_named([name], entries.images.values()) if name else entries.show(entries.images.values())
        gdb.write(f"Read {count} more of the {len(entries.images)} entries.\n")


class Command(gdb.Command):
    def __init__(self, name: str, manual: str, action: Callable[[str], object]) -> None:
        self.__doc__ = manual
        super().__init__(name, gdb.COMMAND_FILES)
        self.action = action

    def invoke(self, argument: str, from_tty: bool) -> None:
        self.action(argument)


def run_before(command: str, action: Callable[[], object]) -> None:
    """Adds to the command's hook, and keeps what the user has put there."""
    Command(f"maintenance jitsan-{command}", f"Read the JIT code that a {command} needs.", lambda _: action())
    try:
        earlier = quietly(f"show user hook-{command}").splitlines()[1:]
    except gdb.error:
        earlier = []
    ours = f"maintenance jitsan-{command}"
    body = [ours, *(line for line in earlier if line.strip() not in ("", ours))]
    quietly("\n".join([f"define hook-{command}", *body, "end"]))


def install() -> None:
    extension = Extension()
    manual = "Read the JIT code that has a function or a source file, or else all.\nUsage: jitsan-load [NAME | FILE:]"
    Command("jitsan-load", manual, extension.load)
    # The hook runs before gdb prints where it has stopped. The event still comes if the user replaces the hook.
    run_before("stop", extension.on_stop)
    run_before("step", extension.on_step)
    gdb.events.stop.connect(extension.on_stop)
    gdb.events.new_objfile.connect(lambda event: extension.on_file(event.new_objfile))
    gdb.events.breakpoint_created.connect(extension.on_breakpoint)
    gdb.events.exited.connect(extension.on_exit)
    # We hear of a breakpoint only once gdb has accepted it.
    quietly("set breakpoint pending on")
    for file in gdb.objfiles():
        extension.on_file(file)


if "jitsan-load" not in quietly("complete jitsan-load"):
    install()
