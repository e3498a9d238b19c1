/* Usage: copied_library FILE. Copies a library's segments into anonymous memory, and registers its unwind table as a
   JIT would. None of its code runs. */

#include "toy_jit.h"

#include "toy_frames.h"

#include <fcntl.h>

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  const int file = open(argv[1], O_RDONLY);
  const size_t size = lseek(file, 0, SEEK_END);
  const char *bytes = mmap(0, size, PROT_READ, MAP_PRIVATE, file, 0);
  REQUIRE(bytes != MAP_FAILED);
  const Elf64_Ehdr *header = (const Elf64_Ehdr *)bytes;
  const Elf64_Phdr *segments = (const Elf64_Phdr *)(bytes + header->e_phoff);
  char *copy = mmap(0, 2 * size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *index = 0;
  for (const Elf64_Phdr *segment = segments; segment < segments + header->e_phnum; ++segment) {
    if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W))
      memcpy(copy + segment->p_vaddr, bytes + segment->p_offset, segment->p_filesz);
    if (segment->p_type == PT_GNU_EH_FRAME)
      index = copy + segment->p_vaddr;
  }
  /* The index begins with four bytes, and the table's distance from there. */
  REQUIRE(index);
  __register_frame(index + 4 + *(int32_t *)(index + 4));
}
