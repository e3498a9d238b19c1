/* Usage: habits SCENARIO [COUNT]. Each scenario is odd but legal. */

#include "toy_jit.h"

static long count = 20;

static void dangling_relevant_entry(void) {
  struct entry *entry = (void *)map_pages(PAGE);
  *entry = *make("unmapped_afterwards");
  add(make("kept"));
  withdraw(add(entry));
  munmap(entry, PAGE);
}

static void action_never_reset(void) {
  for (long i = 0; i < count; ++i)
    cycle();
}

static void action_reset(void) {
  add(make("kept"));
  announce(NO_ACTION, 0);
}

static void intact_at_exit(void) {
  for (long i = 0; i < count; ++i)
    add(make("kept"));
}

static void insertion_anywhere(void) {
  struct entry *entries[20] = {add(make("head"))};
  for (int i = 1; i < 20; ++i) {
    link_after(entries[i * 7 % 11 % i], entries[i] = make("later"));
    announce(REGISTER, entries[i]);
  }
  for (int i = 0; i < 20; ++i)
    withdraw(entries[i * 7 % 20]);
}

/* V8 unregisters dead code only when new code is about to overlap it. */
static void lazy_unregistering(void) {
  char *code = map_pages(PAGE);
  struct entry *dead = add(make_at("dead", code));
  munmap(code, PAGE);
  intact_at_exit();
  withdraw(dead);
  add(make_at("alive", code));
}

static void custom_format(void) {
  static char formats[][32] = {"for a custom reader", "for a custom reader", "\177ELF\1\1\1 with 32 bits", "?"};
  for (int i = 0; i < 4; ++i) {
    struct entry *entry = make("replaced");
    entry->image = formats[i];
    entry->size = strlen(formats[i]);
    add(entry);
  }
}

static void custom_format_one_at_a_time(void) {
  for (int i = 0; i < 3; ++i) {
    struct entry *entry = make("replaced");
    memset(entry->image, i, entry->size);
    withdraw(add(entry));
    destroy(entry);
  }
}

static void code_mapped_again_in_place(void) {
  char *code = map_pages(PAGE);
  add(make_at("remapped", code));
  munmap(code, PAGE);
  map_page_at(code);
  cycle();
}

static void batches(void) {
  struct entry *entries[5];
  for (int i = 0; i < 5; ++i)
    link_after(0, entries[i] = make("batched"));
  for (int i = 0; i < 5; ++i)
    announce(REGISTER, entries[i]);
  for (int i = 0; i < 5; ++i)
    unlink_entry(entries[i]);
  for (int i = 0; i < 5; ++i)
    announce(UNREGISTER, entries[i]);
}

static void hook_before_the_links(void) {
  add(make("kept"));
  for (long i = 0; i < count; ++i) {
    struct entry *entry = make("early");
    announce(REGISTER, entry);
    link_after(0, entry);
    announce(UNREGISTER, entry);
    unlink_entry(entry);
  }
}

static void hook_before_the_links_then_exec(void) {
  hook_before_the_links();
  execlp("true", "true", (char *)0);
}

static void whole_list_taken_off_then_withdrawn(void) {
  intact_at_exit();
  struct entry *entry = LIST.first;
  for (LIST.first = 0; entry; entry = entry->next)
    announce(UNREGISTER, entry);
}

static void image_freed_once_unlinked(void) {
  struct entry *entry = add(make("brief"));
  unlink_entry(entry);
  free(entry->image);
  announce(UNREGISTER, entry);
  cycle();
}

static void image_scrubbed_once_unlinked(void) {
  struct entry *entry = add(make("brief"));
  unlink_entry(entry);
  memset(entry->image, 0, entry->size);
  announce(UNREGISTER, entry);
}

static void huge_image(void) {
  struct entry *entry = make("huge");
  entry->image = memcpy(map_pages(300 << 20), entry->image, entry->size);
  entry->size = 300 << 20;
  add(entry);
}

/* As programs do to shrink their resident set. */
static void own_code_dropped(void) {
  struct entry *first = add(make("first"));
  char *hook = (char *)__jit_debug_register_code;
  REQUIRE(madvise(hook - (uintptr_t)hook % PAGE, PAGE, MADV_DONTNEED) == 0);
  add(make("second"));
  withdraw(first);
  destroy(first);
}

static void one_section_for_a_whole_arena(void) {
  char *arena = map_pages(PAGE);
  for (int i = 0; i < 8; ++i) {
    struct entry *entry = make_at("tenant", arena);
    struct image *image = entry->image;
    image->sections[1].sh_size = PAGE;
    image->symbols[1].st_value = (uint64_t)i * CODE_SIZE;
    add(entry);
  }
}

/* Two images take turns in one slab of 8-byte stubs. */
static void interleaved_stubs(void) {
  char *slab = map_pages(PAGE);
  for (int i = 0; i < 2; ++i) {
    struct entry *entry = make_at("stub", slab);
    struct image *image = entry->image;
    image->symbols[1].st_size = 8;
    image->symbols[1].st_value = 8 * (uint64_t)i;
    image->symbols[0] = image->symbols[1];
    image->symbols[0].st_value += 16;
    add(entry);
  }
}

/* As Android's ART does, it registers one entry for the code of two, and then withdraws those. */
static void merged_entries(void) {
  char *code = memset(map_pages(PAGE), 0xc3, PAGE);
  struct entry *first = add(make_at("first", code)), *second = add(make_at("second", code + CODE_SIZE));
  add(resized(make_at("both", code), 2 * CODE_SIZE));
  withdraw(first);
  withdraw(second);
}

static void code_patched_inside_its_image(void) {
  struct entry *entry = make("replaced");
  char *code = (char *)(entry->image = map_pages(PAGE)) + 1024;
  describe(entry->image, "patched", code);
  Elf64_Shdr *text = &((struct image *)entry->image)->sections[1];
  text->sh_type = SHT_PROGBITS;
  text->sh_offset = 1024;
  entry->size = PAGE;
  add(entry);
  code[3] = 1;
  cycle();
}

int main(int argc, char **argv) {
  count = argc > 2 ? atol(argv[2]) : count;
  return choose(argv[1], (struct scenario[]){SCENARIO(dangling_relevant_entry),
                                             SCENARIO(action_never_reset),
                                             SCENARIO(action_reset),
                                             SCENARIO(intact_at_exit),
                                             SCENARIO(insertion_anywhere),
                                             SCENARIO(lazy_unregistering),
                                             SCENARIO(custom_format),
                                             SCENARIO(custom_format_one_at_a_time),
                                             SCENARIO(code_mapped_again_in_place),
                                             SCENARIO(merged_entries),
                                             SCENARIO(batches),
                                             SCENARIO(hook_before_the_links_then_exec),
                                             SCENARIO(whole_list_taken_off_then_withdrawn),
                                             SCENARIO(hook_before_the_links),
                                             SCENARIO(image_freed_once_unlinked),
                                             SCENARIO(image_scrubbed_once_unlinked),
                                             SCENARIO(huge_image),
                                             SCENARIO(own_code_dropped),
                                             SCENARIO(one_section_for_a_whole_arena),
                                             SCENARIO(interleaved_stubs),
                                             SCENARIO(code_patched_inside_its_image),
                                             {0}});
}
