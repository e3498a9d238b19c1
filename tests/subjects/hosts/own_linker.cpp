// A JIT with no LLVM, on jitsan_describe. It links an object itself, and calls `guest` there, which calls back.
//
// Usage: own_linker OBJECT HOW TURNS. HOW is `object`, `unloaded` to leave .eh_frame out of memory, or `functions`.

#include <jitsan.h>

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

namespace {

constexpr size_t ArenaSize = 4096;

struct Linked {
  std::string Bytes;
  std::vector<uint64_t> Addresses;
  char *Arena = nullptr, *Guest = nullptr, *Rules = nullptr;
  size_t GuestSize = 0, RulesSize = 0;

  template <class T> const T *at(size_t Offset) const { return reinterpret_cast<const T *>(&Bytes[Offset]); }
  const Elf64_Shdr &section(size_t Index) const { return at<Elf64_Shdr>(at<Elf64_Ehdr>(0)->e_shoff)[Index]; }
  char *memory(uint64_t Address) const { return Arena + (Address - reinterpret_cast<uintptr_t>(Arena)); }

  Linked(const char *Path, bool LoadsRules) {
    std::ifstream File(Path);
    Bytes.assign(std::istreambuf_iterator<char>(File), {});
    Arena = static_cast<char *>(mmap(nullptr, ArenaSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    Addresses.resize(at<Elf64_Ehdr>(0)->e_shnum);
    place(LoadsRules);
    for (size_t Index = 0; Index < Addresses.size(); ++Index)
      if (section(Index).sh_type == SHT_RELA && Addresses[section(Index).sh_info] != 0)
        relocate(section(Index));
    mprotect(Arena, ArenaSize, PROT_READ | PROT_EXEC);
  }

  // The code is one function, and has room behind it for a jitdump's frame rules.
  void place(bool LoadsRules) {
    constexpr size_t Step = 512;
    char *Next = Arena;
    for (size_t Index = 0; Index < Addresses.size(); ++Index) {
      const Elf64_Shdr &Section = section(Index);
      const bool IsRules = Section.sh_type == SHT_X86_64_UNWIND;
      if (!(Section.sh_flags & SHF_ALLOC) || Section.sh_size == 0 || (IsRules && !LoadsRules))
        continue;
      std::memcpy(Next, at<char>(Section.sh_offset), Section.sh_size);
      Addresses[Index] = reinterpret_cast<uintptr_t>(Next);
      if (Section.sh_flags & SHF_EXECINSTR)
        Guest = Next, GuestSize = Section.sh_size;
      if (IsRules)
        Rules = Next, RulesSize = Section.sh_size;
      Next += Step;
    }
  }

  void relocate(const Elf64_Shdr &Table) {
    const Elf64_Shdr &Symbols = section(Table.sh_link);
    for (size_t Index = 0; Index < Table.sh_size / sizeof(Elf64_Rela); ++Index) {
      const Elf64_Rela &Fix = at<Elf64_Rela>(Table.sh_offset)[Index];
      const Elf64_Sym &Symbol = at<Elf64_Sym>(Symbols.sh_offset)[ELF64_R_SYM(Fix.r_info)];
      const char *Name = at<char>(section(Symbols.sh_link).sh_offset + Symbol.st_name);
      const uint64_t Place = Addresses[Table.sh_info] + Fix.r_offset, Kind = ELF64_R_TYPE(Fix.r_info);
      uint64_t Value = Symbol.st_shndx == SHN_UNDEF ? reinterpret_cast<uintptr_t>(dlsym(RTLD_DEFAULT, Name))
                                                    : Addresses[Symbol.st_shndx] + Symbol.st_value;
      Value += Fix.r_addend - (Kind == R_X86_64_64 ? 0 : Place);
      std::memcpy(memory(Place), &Value, Kind == R_X86_64_PC32 ? sizeof(uint32_t) : sizeof Value);
    }
  }
};

void print(const jitsan_frame *Frame, void *) {
  const auto Text = [](jitsan_text Part) { return std::string(Part.data, Part.size); };
  const std::string File = Text(Frame->file);
  std::printf("%s in %s at %s:%u\n", Text(Frame->function).c_str(), Text(Frame->module).c_str(),
              File.substr(File.rfind('/') + 1).c_str(), Frame->line);
}

} // namespace

extern "C" long host() {
  const char *Call = static_cast<const char *>(__builtin_return_address(0)) - 1;
  jitsan_symbolize(Call, print, nullptr);
  throw 41;
}

int main(int, char **Words) {
  const std::string How = Words[2];
  for (int Round = 0; Round < 2; ++Round) {
    const Linked Code(Words[1], How != "unloaded");
    const jitsan_image Object{Code.Bytes.data(), Code.Bytes.size(), Code.Addresses.data(), Code.Addresses.size()};
    const jitsan_line Line{0, 99};
    const jitsan_function Function{"guest", Code.Guest, Code.GuestSize, "made_up.toy", &Line, 1};
    jitsan_description Description{};
    Description.module = "loaded";
    if (How == "functions") {
      Description.functions = &Function, Description.function_count = 1;
      Description.frame_rules = Code.Rules, Description.frame_rules_size = Code.RulesSize;
    } else {
      Description.object = &Object;
    }
    Description.arena = Code.Arena, Description.arena_size = ArenaSize;
    Description.jitdump = std::getenv("JITDUMPDIR") != nullptr;

    jitsan_key Key = 0;
    if (jitsan_describe(&Description, &Key) != JITSAN_OK)
      return std::puts(jitsan_last_error()) == EOF;
    try {
      std::printf("guest caught %ld\n",
                  reinterpret_cast<long (*)(long (*)(), long)>(Code.Guest)(host, std::atol(Words[3])));
    } catch (int Thrown) {
      std::printf("main caught %d\n", Thrown);
    }
    if (jitsan_unregister(Key) != JITSAN_OK || jitsan_symbolize(Code.Guest, nullptr, nullptr) != 0)
      return 1;
    munmap(Code.Arena, ArenaSize);
  }
}
